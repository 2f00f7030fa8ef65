// What the routes send, as far as the page reads it.

type Mark = "X" | "O";
type Board = { cells: (Mark | null)[]; turn: Mark };
type Snapshot = Board & { legal_moves: number[]; winning_line: number[] | null; status: string };
type Pin = { node_id: string; message_count: number; board: Board };

type Chat = {
  id: string;
  title: string;
  model: string;
  model_variant: string | null;
  model_label: string;
  open_turn_id: string | null;
};

type Call = {
  call_id: string;
  name: string;
  phase: "started" | "completed";
  code?: string | null;
  args?: unknown;
  output?: unknown;
  error?: string | null;
};

type Message = { board?: Board; status?: "completed" | "interrupted" | "stopped" | "failed" };

type Row = { turn_id: string; role: string; text: string } & (
  | { kind: "message" | "reasoning"; payload: Message }
  | { kind: "code_block" | "tool_call"; payload: Call }
);

type Activity =
  | { type: "model_request_started" | "model_attempt_reset" | "usage" | "final_value" | "error" }
  | { type: "assistant_prose_delta" | "reasoning_delta"; text: string }
  | ({ type: "code_block_started" | "code_block_completed" | "tool_call_started" | "tool_call_completed" } & Call);

type Line =
  | { type: "message"; message: Row }
  | { type: "replay_cursor"; cursor: string }
  | { type: "observation"; event: { cursor: string; activity: Activity | null } }
  | { type: "replay_gap"; gap: { latest_cursor: string } }
  | { type: "error"; message: string }
  | { type: "done" }
  /** The page's own: the stream has broken, and is about to be asked for again. */
  | { type: "offline" };

/** What the stream has told of the turn that is running. */
type Live = { turnId: string; thoughts: string[]; prose: string; calls: Map<string, Row> };
