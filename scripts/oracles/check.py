"""Holds requests against the types of Google's or AWS's own SDK: check.py FORMAT FILE."""

import json
import sys
from pathlib import Path
from typing import Any

import botocore.session
from botocore.validate import ParamValidator
from google.genai import types
from pydantic import ValidationError

Request = dict[str, Any]


def gemini_faults(request: Request) -> str:
    config = dict(request)
    contents = config.pop("contents")
    # The SDK flattens what the route nests.
    config |= config.pop("generationConfig", None) or {}
    try:
        types.GenerateContentConfig.model_validate_json(json.dumps(config))
        for content in contents:
            types.Content.model_validate_json(json.dumps(content))
    except ValidationError as error:
        return str(error)
    return ""


def converse_faults(request: Request) -> str:
    service = botocore.session.get_session().get_service_model("bedrock-runtime")
    shape = service.operation_model("ConverseStream").input_shape
    report = ParamValidator().validate({"modelId": "in-the-path", **request}, shape)
    return str(report.generate_report())


def main(wire: str, file: str) -> None:
    faults = {"Gemini": gemini_faults, "Converse": converse_faults}[wire]
    requests: list[Request] = json.loads(Path(file).read_text("utf-8"))
    for request in requests:
        if found := faults(request):
            sys.exit(f"{found}\n{json.dumps(request)}")
        if not faults({**request, "nonsense": 1}):
            sys.exit("the schema takes anything")
    print(f"{wire}: {len(requests)} requests fit")


if __name__ == "__main__":
    main(*sys.argv[1:])
