//! Export files that have been damaged, and ones whose checks have then been made to fit.

use std::{io::Cursor, process::Command};

use outlast_service::archive::Import;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{assert_has_not_panicked, mutators, with_any_answer};
use crate::support::{Backend, in_time, process::outlast, wire::Wire, world::World};

const FILE: &str = include_str!("../fixtures/0.1.0/export.jsonl");

fn lines_of(file: &str) -> Vec<Value> {
    let lines = file.trim_start_matches('\u{feff}').lines().filter(|it| !it.trim().is_empty());
    lines.map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// An export file, with the checks that docs/formats.md describes.
pub fn with_checks(lines: impl IntoIterator<Item = Value>) -> String {
    let (mut digest, mut text) = ([0; 32], String::new());
    for mut line in lines {
        line.as_object_mut().unwrap().remove("check");
        line.sort_all_objects();
        digest = Sha256::digest([&digest[..], line.to_string().as_bytes()].concat()).into();
        line["check"] = String::from_iter(digest[..6].iter().map(|it| format!("{it:02x}"))).into();
        text += &format!("{line}\n");
    }
    text
}

/// A refusal must name the line.
fn check(file: &[u8]) -> Option<Import<Cursor<&[u8]>>> {
    let blames_a_line = |error: &outlast::Error| {
        assert!(error.code() == 400 && error.message().starts_with("line "), "{error:?}");
    };
    Import::check(Cursor::new(file)).inspect_err(blames_a_line).ok()
}

#[test]
fn a_damaged_file_is_refused_unless_it_still_says_the_same() {
    for mut mutator in mutators(100) {
        let mut lines = Vec::from_iter(FILE.split_inclusive('\n'));
        let is_reordered = mutator.below(8) == 0;
        if is_reordered {
            mutator.list(&mut lines);
        }
        let mut file = lines.concat().into_bytes();
        if !is_reordered {
            mutator.times().for_each(|_| mutator.bytes(&mut file));
        }
        if check(&file).is_some() {
            assert_eq!(lines_of(&String::from_utf8_lossy(&file)), lines_of(FILE));
        }
    }
}

#[tokio::test]
async fn an_edited_file_is_refused_whole_or_gives_agents_whose_turns_end() {
    // Whoever forges the checks can leave a call with no result, and this model does not mind.
    let lenient = |serve: &mut Command| _ = serve.env("AGENT_MODEL", Wire::Messages.model_name());
    let world = World::start_with(Backend::Sqlite, &outlast(), lenient).await;
    for mut mutator in mutators(12) {
        let mut lines = lines_of(FILE);
        let heads = Vec::from_iter((0..lines.len()).filter(|&at| lines[at]["agent"].is_object()));
        for _ in mutator.times() {
            let (head, any) = (*mutator.pick(&heads), mutator.below(lines.len()));
            match mutator.below(4) {
                0 => mutator.list(&mut lines),
                1 => lines.get_mut(head).into_iter().for_each(|line| mutator.json(line)),
                _ => mutator.json(&mut lines[any]),
            }
        }
        let file = with_checks(lines.clone());
        let Some(import) = check(file.as_bytes()) else { continue };
        let original = lines_of(FILE);
        lines.retain(|line| !original.contains(line));
        let edits = json!(lines);

        let use_and_erase = async {
            let loaded = import.load(&world.client()).await;
            let report = loaded.unwrap_or_else(|error| panic!("{error} after {edits}"));
            assert!(report.skipped.is_empty(), "{report:?} after {edits}");
            let (client, id) = (world.client(), report.agents.last().unwrap());
            let agent = outlast_service::AGENT;
            // It may have been made a retired one.
            let answer = agent.ask_and_wait(&client, id, "Still there?").await;
            assert!(
                answer.as_ref().err().is_none_or(|it| it.code() == 410),
                "{answer:?} after {edits}"
            );
            for id in report.agents.iter().rev() {
                client.call(agent.erase.key(id), &()).await.unwrap();
            }
        };
        in_time(with_any_answer(&world, use_and_erase)).await;
        assert_has_not_panicked(&world);
    }
}
