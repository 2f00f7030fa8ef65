import fs from "node:fs";
import os from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";
import { chart } from "./chart.mjs";
import { request } from "./client.mjs";
import { CACHE, ROOT } from "./install.mjs";
import { freePort, ProcessGroup } from "./processes.mjs";
import { markdown, medians } from "./report.mjs";
import { OURS, PEERS, restate, Rig } from "./systems.mjs";
import { FULL, percentile, QUICK, WORKLOADS } from "./workloads.mjs";

const USAGE = `Usage: run [OPTIONS]
  --system NAME=CMD             measure CMD, which serves POST /run (repeatable)
  --system-on-restate NAME=CMD  measure CMD, a Restate endpoint with Bench/run (repeatable)
  --ours A,B|none               default: ${Object.keys(OURS)}
  --peers A,B|none              default: ${Object.keys(PEERS)}
  --only A,B                    default: ${Object.keys(WORKLOADS)}
  --quick                       smaller and shorter workloads, without inflight
  --runs N                      measure everything N times, and report each figure's median
  --sync-ms MS                  make each sync take this much longer; needs strace
  --chart FILE                  draw the turns per second and the CPU, as SVG
  --json FILE                   where to write the results (default: in the cache)
  --install                     install what the chosen systems need, and stop
  --host-network                no private network: Restate will ask online for its latest release`;

function parseOptions() {
  const { values } = parseArgs({
    options: {
      system: { type: "string", multiple: true, default: [] },
      "system-on-restate": { type: "string", multiple: true, default: [] },
      ours: { type: "string" },
      runs: { type: "string", default: "1" },
      "sync-ms": { type: "string", default: "0" },
      chart: { type: "string" },
      peers: { type: "string" },
      only: { type: "string" },
      quick: { type: "boolean" },
      json: { type: "string" },
      install: { type: "boolean" },
      "host-network": { type: "boolean" }, // handled by ../run
      help: { type: "boolean", short: "h" },
    },
  });
  if (values.help) {
    console.log(USAGE);
    process.exit(0);
  }
  const choose = (list, known) => {
    const unknown = list?.split(",").find((name) => !Object.hasOwn(known, name));
    if (unknown !== undefined) throw new Error(`unknown name "${unknown}"`);
    return Object.keys(known).filter((name) => list?.split(",").includes(name) ?? true);
  };
  const outside = (flag, engine) => {
    const [, name, command] = /^([\w.-]+)=(.+)$/s.exec(flag) ?? [];
    if (!name) throw new Error(`expected NAME=CMD, got "${flag}"`);
    return [name, () => ({ argv: ["sh", "-c", command], engine: engine?.() })];
  };
  const named = (list, known) => (list === "none" ? [] : choose(list, known)).map((n) => [n, known[n]]);
  const [runs, syncMs] = [Number(values.runs), Number(values["sync-ms"])];
  if (!(Number.isInteger(runs) && runs > 0 && syncMs >= 0)) throw new Error("--runs or --sync-ms is wrong");
  const systems = [
    ...named(values.ours, OURS),
    ...values.system.map((flag) => outside(flag)),
    ...values["system-on-restate"].map((flag) => outside(flag, restate)),
    ...named(values.peers, PEERS),
  ];
  if (systems.length === 0) throw new Error("nothing to measure");
  if (new Map(systems).size < systems.length) throw new Error("two systems have the same name");
  const size = values.quick ? QUICK : FULL;
  const skipped = values.quick && !values.only ? "inflight" : undefined;
  const workloads = choose(values.only, WORKLOADS).filter((name) => name !== skipped);
  return { ...values, systems, size, workloads, runs, syncMs };
}

function describeMachine(dir) {
  const file = join(dir, "fsync-probe");
  const fd = fs.openSync(file, "w");
  const fsyncs = Array.from({ length: 100 }, () => {
    const start = performance.now();
    fs.writeSync(fd, Buffer.alloc(4096));
    fs.fsyncSync(fd);
    return performance.now() - start;
  });
  fs.closeSync(fd);
  fs.rmSync(file);
  return {
    cpu: os.cpus()[0].model,
    cores: os.availableParallelism(),
    fsyncMs: percentile(fsyncs, 50),
    loadAtStart: os.loadavg()[0],
  };
}

async function startModel(dir) {
  const port = await freePort();
  const argv = [process.execPath, join(ROOT, "model.mjs"), String(port)];
  const model = new ProcessGroup(argv, {}, join(dir, "model.log"));
  const url = `http://127.0.0.1:${port}`;
  while (!(await request("GET", `${url}/stats`).catch(() => sleep(20)))) {
    if (model.exited) throw new Error(`the model exited; logs are in ${dir}`);
  }
  return url;
}

async function measure(rig, workloads, size) {
  const results = {};
  for (const name of workloads) {
    const start = performance.now();
    try {
      results[name] = await WORKLOADS[name](rig, size);
    } catch (error) {
      results[name] = { error: error.message || String(error) };
      await rig.discard();
    }
    const seconds = ((performance.now() - start) / 1000).toFixed(1);
    console.error(`${rig.system.name} ${name}: ${results[name].error ?? "done"} (${seconds} s)`);
  }
  await rig.discard();
  return results;
}

let options;
try {
  options = parseOptions();
} catch (error) {
  console.error(`${error.message}\n\n${USAGE}`);
  process.exit(2);
}
const { size, workloads, syncMs } = options;
process.setMaxListeners(0); // each rig cleans up on exit
const systems = options.systems.map(([name, prepare]) => ({ name, syncMs, ...prepare() }));
if (options.install) process.exit(0);

const date = new Date().toISOString();
const dir = join(CACHE, "runs", date.replaceAll(":", ""));
fs.mkdirSync(dir, { recursive: true });
const report = { date, machine: describeMachine(dir), size, workloads, syncMs, runs: [] };
const modelUrl = await startModel(dir);
while (report.runs.length < options.runs) {
  const [run, logs] = [{}, join(dir, String(report.runs.length + 1))];
  for (const system of systems) run[system.name] = await measure(new Rig(system, modelUrl, logs), workloads, size);
  report.runs.push(run);
}
report.results = medians(report.runs);
if (options.chart) fs.writeFileSync(options.chart, chart(report.results));

const json = options.json ?? join(dir, "results.json");
console.log(markdown(report));
fs.writeFileSync(json, `${JSON.stringify(report, null, 2)}\n`);
console.error(`\nresults: ${json}\nlogs: ${dir}`);
const failed = Object.values(report.results).flatMap(Object.values).some((r) => r.error);
process.exit(failed ? 1 : 0);
