// The Markdown table: a column per system, a row per number.

import { percentile } from "./workloads.mjs";

export const num = (value) => (value >= 100 ? value.toFixed(0) : value.toPrecision(3));
const megabytes = (bytes) => num(bytes / 1e6);
const ratio = (a, b) => (b > 0 ? num(a / b) : "-");

const rows = ({ clients, longSteps, inflightTurns }) => [
  ["latency", "ms per step, p50 / p99", (r) => [r.stepP50Ms, r.stepP99Ms].map(num).join(" / ")],
  ["latency", "ms per 10-step turn, p50", (r) => num(r.turnP50Ms)],
  ["throughput", `turns/s, ${clients} clients`, (r) => num(r.turnsPerSecond)],
  ["throughput", "CPU-ms per turn", (r) => num(r.cpuMsPerTurn)],
  ["fanout", "ms per 3x16 turn, p50", (r) => num(r.turnP50Ms)],
  ["long", `s for ${longSteps} steps`, (r) => num(r.seconds)],
  ["long", "MB on disk", (r) => megabytes(r.diskBytes)],
  ["long", `disk ratio to ${longSteps / 10} steps`, (r) => ratio(r.diskBytes, r.shortDiskBytes)],
  ["inflight", "RSS MB, idle", (r) => megabytes(r.idleRssBytes)],
  ["inflight", "RSS MB, peak", (r) => megabytes(r.peakRssBytes)],
  ["inflight", `s for ${inflightTurns} turns`, (r) => num(r.seconds)],
  ["inflight", "most model calls at once", (r) => r.peakModelCalls],
  ["startup", "ms to first answer", (r) => num(r.p50Ms)],
  ["crash", "turns finished unaided", (r) => `${r.finishedUnaided}/${r.turns}`],
  ["crash", "completed calls repeated", (r) => r.completedCallsRepeated],
  ["crash", "s to all answers", (r) => num(r.recoverySeconds)],
];

/** The runs' results, with each number replaced by its median. A workload that failed once has failed. */
export function medians(all) {
  if (typeof all[0] === "number") return percentile(all, 50);
  const merged = () => Object.keys(all[0]).map((key) => [key, medians(all.map((it) => it[key]))]);
  return all.find((it) => it.error) ?? Object.fromEntries(merged());
}

export function markdown({ machine, size, workloads, syncMs, runs, results }) {
  const line = (cells) => `| ${cells.join(" | ")} |`;
  const systems = Object.keys(results);
  const lines = [
    `${machine.cores} cores of ${machine.cpu}, fsync ${num(machine.fsyncMs + syncMs)} ms, ` +
      `load average ${machine.loadAtStart.toFixed(2)} at the start, the median of ${runs.length}`,
    "",
    line(["", ...systems]),
    line(["---", ...systems.map(() => "--:")]),
  ];
  for (const [workload, label, format] of rows(size)) {
    if (!workloads.includes(workload)) continue;
    const cell = (result) => (result.error ? "failed" : format(result));
    lines.push(line([`${workload}: ${label}`, ...systems.map((s) => cell(results[s][workload]))]));
  }
  for (const system of systems) {
    for (const [workload, { error }] of Object.entries(results[system])) {
      if (error) lines.push("", `${system}, ${workload}: ${error}`);
    }
  }
  return lines.join("\n");
}
