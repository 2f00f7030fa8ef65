// Outlast and its peers, the engines they run on, and the life of one running system.
import fs from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { request, Turn, WrongAnswer } from "./client.mjs";
import { install, ROOT } from "./install.mjs";
import { accepts, freePort, ProcessGroup, usage } from "./processes.mjs";

const script = (toolchain, file, ...args) => {
  const dir = install(toolchain);
  return [join(dir, "env/bin", toolchain), join(dir, file), ...args];
};

const EXAMPLES = join(process.env.CARGO_TARGET_DIR ?? join(ROOT, "../target"), "release/examples");
const ours = (example, engine, ...flags) => () => ({
  argv: [join(EXAMPLES, example), engine, ...flags],
  engine: engine === "restate" ? restate() : undefined,
});

export const OURS = {
  embedded: ours("bench", "embedded"),
  "embedded-once": ours("bench", "embedded", "--once"),
  "service-embedded": ours("bench_service", "embedded"),
  restate: ours("bench", "restate"),
  "restate-once": ours("bench", "restate", "--once"),
  "service-restate": ours("bench_service", "restate"),
};

// needsResend: known not to resume by itself, so the crash workload need not wait for it.
export const PEERS = {
  "restate-ts": () => ({ argv: script("node", "restate-ts.mjs"), engine: restate() }),
  "restate-ts-bare": () => ({ argv: script("node", "restate-ts-bare.mjs"), engine: restate() }),
  langgraph: () => ({ argv: script("python", "langgraph_peer.py"), needsResend: true }),
  "langgraph-delta": () => ({
    argv: script("python", "langgraph_peer.py", "--delta"),
    needsResend: true,
  }),
  dbos: () => ({ argv: script("python", "dbos_peer.py") }),
  temporal: () => ({ argv: script("python", "temporal_peer.py"), engine: temporal() }),
  plain: () => ({ argv: script("node", "plain.mjs"), needsResend: true }),
};

// An engine starts its server for an instance and returns what the agent needs to use it.

export function restate() {
  const platform = `@restatedev/restate-server-linux-${process.arch}`;
  const server = join(install("node"), "node_modules", platform, "bin/restate-server");
  return async (instance, dir) => {
    const [fabric, admin, ingress] = [await freePort(), await freePort(), await freePort()];
    const [adminUrl, ingressUrl] = [admin, ingress].map((port) => `http://127.0.0.1:${port}`);
    instance.spawn("engine", [server, "--no-logo", "--base-dir", dir], {
      RESTATE_LISTEN_MODE: "tcp",
      RESTATE_BIND_IP: "127.0.0.1",
      RESTATE_ADVERTISED_HOST: "127.0.0.1",
      RESTATE_BIND_PORT: fabric,
      RESTATE_ADMIN__BIND_PORT: admin,
      RESTATE_INGRESS__BIND_PORT: ingress,
      RESTATE_DISABLE_TELEMETRY: "true",
      RUST_LOG: "warn",
    });
    return {
      url: `${ingressUrl}/Bench/run`,
      env: { RESTATE_INGRESS_URL: ingressUrl, RESTATE_ADMIN_URL: adminUrl, RESTATE_LOGGING: "WARN" },
      register: (uri) => request("POST", `${adminUrl}/deployments`, { uri }),
    };
  };
}

function temporal() {
  const cli = join(install("temporal"), "env/bin/temporal");
  return async (instance, dir) => {
    const [grpc, http, metrics] = [await freePort(), await freePort(), await freePort()];
    instance.spawn("engine", [
      cli, "server", "start-dev", "--headless", "--ip=127.0.0.1",
      `--port=${grpc}`, `--http-port=${http}`, `--metrics-port=${metrics}`,
      `--db-filename=${join(dir, "temporal.db")}`,
      "--sqlite-pragma=journal_mode=WAL",
      "--sqlite-pragma=synchronous=FULL",
      "--dynamic-config-value=system.enableActivityEagerExecution=true",
      // The default of 20 polls a second holds every activity back by up to 50 ms.
      "--dynamic-config-value=history.transferProcessorMaxPollRPS=10000",
      "--dynamic-config-value=frontend.enableServerVersionCheck=false",
    ]);
    await instance.retry(() => request("GET", `http://127.0.0.1:${http}/api/v1/namespaces/default`));
    return { env: { TEMPORAL_ADDRESS: `127.0.0.1:${grpc}` } };
  };
}

/** One system running on empty data directories under `dir`. */
export class Instance {
  groups = {};

  constructor(system, modelUrl, dir) {
    Object.assign(this, { system, modelUrl, dir, data: join(dir, "data") });
  }

  /** Resolves to the milliseconds from the first process's start to the first right answer. */
  async start() {
    const [agentDir, engineDir] = [join(this.data, "agent"), join(this.data, "engine")];
    for (const dir of [agentDir, engineDir]) fs.mkdirSync(dir, { recursive: true });
    const port = await freePort();
    const start = performance.now();
    const engine = await this.system.engine?.(this, engineDir);
    const model = { MODEL_URL: `${this.modelUrl}/v1`, OPENAI_COMPATIBLE_BASE_URL: `${this.modelUrl}/v1` };
    this.env = { ...model, PORT: port, DATA_DIR: agentDir, ...engine?.env };
    this.url = engine?.url ?? `http://127.0.0.1:${port}/run`;
    this.startAgent();
    await this.retry(() => accepts(port));
    if (engine?.register) await this.retry(() => engine.register(`http://127.0.0.1:${port}`));
    await this.retry(() => new Turn({ steps: 1 }).send(this.url));
    return performance.now() - start;
  }

  spawn(role, argv, env) {
    this.groups[role] = new ProcessGroup([...this.#slowDisk(), ...argv], env, join(this.dir, `${role}.log`));
  }

  /** strace holds each sync back, and stops the program for no other call. */
  #slowDisk() {
    const { syncMs } = this.system;
    const inject = `inject=fsync,fdatasync:delay_exit=${syncMs * 1000}`;
    return syncMs ? ["strace", "-fo/dev/null", "--seccomp-bpf", "-e", "trace=fsync,fdatasync", "-e", inject] : [];
  }

  startAgent() {
    this.spawn("agent", this.system.argv, this.env);
  }

  /** Repeats an attempt while the system is coming up. */
  async retry(attempt) {
    const deadline = performance.now() + 30_000;
    for (;;) {
      try {
        return await attempt();
      } catch (error) {
        const dead = Object.keys(this.groups).find((role) => this.groups[role].exited);
        if (dead) throw new Error(`the ${dead} exited`);
        if (error instanceof WrongAnswer || performance.now() > deadline) throw error;
        await sleep(10);
      }
    }
  }

  usage() {
    return usage(Object.values(this.groups));
  }

  async stop(signal) {
    await this.groups.agent?.stop(signal);
    await this.groups.engine?.stop(signal);
  }

  deleteData() {
    fs.rmSync(this.data, { recursive: true, force: true, maxRetries: 3 });
  }
}

/** Gives one system's workloads their instances, one running at a time. */
export class Rig {
  startMs = [];
  #started = 0;

  constructor(system, modelUrl, dir) {
    Object.assign(this, { system, modelUrl, dir });
    process.on("exit", () => this.instance?.deleteData());
  }

  async fresh() {
    await this.discard();
    const dir = join(this.dir, `${this.system.name}-${++this.#started}`);
    this.instance = new Instance(this.system, this.modelUrl, dir);
    this.startMs.push(await this.instance.start());
    return this.instance;
  }

  /** Kills the current instance and deletes its data. Its logs stay. */
  async discard() {
    if (!this.instance) return;
    await this.instance.stop("SIGKILL");
    this.instance.deleteData();
    this.instance = undefined;
  }

  async modelStats() {
    return JSON.parse(await request("GET", `${this.modelUrl}/stats`));
  }

  async resetModelStats() {
    await request("DELETE", `${this.modelUrl}/stats`);
  }
}
