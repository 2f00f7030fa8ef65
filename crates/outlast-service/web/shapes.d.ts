// What the service sends and takes, as docs/http-api.md and docs/live.md describe it.

type Usage = { input: number; output: number; cacheRead: number; estimated?: boolean; cost: number | null };
type Attached = { name: string; bytes: number };
type Attachment = { name: string; data: string };

type CallReport = {
  id: string;
  name: string;
  summary?: string;
  input?: unknown;
  status?: "succeeded" | "failed" | "pending" | "cancelled";
  output?: string;
  error?: { code: string; message: string };
  finishedAt?: number;
};

type Approval = {
  approvalId: string;
  question: string;
  calls: { id: string; name: string; input: unknown }[];
  agentId?: string;
  task?: string;
  guardrailId?: string;
  expiresAt?: number;
};

type UserEntry = {
  role: "user";
  text: string;
  delivery: "turn" | "steer" | "queued";
  attachments?: Attached[];
  delegatedBy?: { agentId: string };
};
type AssistantEntry = {
  role: "assistant";
  turnId: string;
  text: string;
  status: "completed" | "interrupted" | "stopped" | "failed";
  usage: Usage;
  reasoning?: string;
};
type ToolsEvent = {
  type: "tools";
  phase: "started" | "finished";
  calls: CallReport[];
  model?: string;
  usage?: Usage;
  reasoning?: string;
};
type EventEntry = { role: "event" } & (
  | ToolsEvent
  | { type: "progress"; phase: "thinking" | "waiting" | "finalizing"; message: string }
  | { type: "activity" | "partial"; message: string }
  | { type: "interrupt"; reason: string; cancelled?: boolean }
  | { type: "stop" | "refused" | "continued"; reason: string }
  | ({ type: "approval_request" } & Approval)
  | { type: "approval"; approvalId: string; question: string; decision: "approved" | "rejected"; reason?: string }
  | { type: "approval_cancelled"; approvalId: string; reason: string }
  | { type: "delivery"; source: string; sourceId?: string }
  | { type: "handoff"; tool: string }
  | { type: "dispatch" | "steer" | "memory" }
);
type Numbered = { sequence: number; at: number; entry: UserEntry | AssistantEntry | EventEntry };

type Delta = { type: "delta"; text: string } & (
  | { kind: "text" | "reasoning" }
  | { kind: "arguments"; call: number; name: string }
);
type LiveEvent =
  | ({ type: "entry"; settles?: boolean } & Numbered)
  | Delta
  | { type: "reset" | "gap" | "ready" | "changed" | "error" };

type Metadata = { name: string; parentAgentId?: string };
type Listed = Metadata & { agentId: string; status: "idle" | "working" | "waiting" | "retired" | "moved" };
type Queued = { messageId: number; text: string; attachments?: Attached[] };
type Service = { startedAt: number; model: string; otherModels: string[] };
type Described = { id: string; description: string };

type ToolSelection = { mode: "all" } | { mode: "selected"; names: string[] };
type Grants = {
  builtin: ToolSelection;
  dynamic: ToolSelection;
  mcp: { serverId: string; tools: ToolSelection }[];
  mcpDefault?: "configured" | "disabled";
};
type Config = {
  instructions?: string | null;
  guardrails: { id: string; rule: string }[];
  tools: Grants;
  webSearchEnabled: boolean;
  model?: string | null;
  effort?: string | null;
};
type Profile = Config & { memories: Described[] };
type Grantable = { name: string; description: string };

type Repeat = { repeatEverySeconds?: number | null; cron?: string; timeZone?: string };
type Schedule = Repeat & { scheduleId: string; message: string; nextRunAt: number; paused?: boolean };
type NewSchedule = Repeat & { scheduleId: string; message: string; delaySeconds?: number; whenBusy: "queue" };

/** The input and the result of each handler that only reads. */
type Reads = {
  approvals: [void, Approval[]];
  history: [{ fromSequence: number; limit: number }, { entries: Numbered[] }];
  lastSequence: [void, number];
  listFiles: [{ path: string }, string[]];
  metadata: [void, Metadata];
  profile: [void, Profile];
  queue: [void, Queued[]];
  readMemories: [{ ids: string[] }, (Described & { content: string })[]];
  schedules: [void, Schedule[]];
  status: [void, { isRetired: boolean; hold?: string }];
  toolCatalog: [void, { builtin: Grantable[]; dynamic: Grantable[]; mcp: { id: string; type: string }[] }];
};

/** And of each that changes something. */
type Changes = {
  ask: [{ message: string; attachments: Attachment[] }, unknown];
  cancelSchedule: [{ scheduleId: string }, unknown];
  createSchedule: [NewSchedule, { accepted: boolean; error?: string }];
  deleteMemory: [{ id: string }, boolean];
  fork: [{ from: string; redo: string; message?: string; model?: string; name: string }, unknown];
  interrupt: [{ reason: string }, boolean];
  resumeSchedules: [void, number];
  steer: [{ message: string; attachments: Attachment[] }, boolean];
  updateProfile: [Partial<Config>, null];
  withdraw: [{ messageId: number }, boolean];
};
