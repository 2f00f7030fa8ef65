// One page in Chromium, driven by `page.rs`: a command on each line of input, and a result on each of output.

import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const [tools, browserName, origin] = process.argv.slice(2);
const { chromium } = createRequire(`${tools}/web/`)("playwright-core");
const executablePath = execFileSync("sh", ["-c", 'command -v "$0"', browserName], { encoding: "utf8" }).trim();
const browser = await chromium.launch({ executablePath, args: ["--disable-gpu"] });
const page = await browser.newPage({ baseURL: origin, reducedMotion: "reduce" });
page.setDefaultTimeout(45_000);

const faults = [];
page.on("pageerror", (error) => faults.push(error.stack));
page.on("dialog", (dialog) => faults.push(`a dialog: ${dialog.message()}`));
page.on("request", (request) => new URL(request.url()).origin !== origin && faults.push(request.url()));
page.on("console", (message) => /Content.Security.Policy|Trusted/.test(message.text()) && faults.push(message.text()));

const commands = {
  open: (path) => page.goto(path, { waitUntil: "commit" }).then(() => null),
  reload: () => page.reload().then(() => null),
  click: (selector) => page.click(selector),
  fill: (selector, text) => page.fill(selector, text),
  press: (selector, key) => page.press(selector, key),
  choose: (selector, value) => page.selectOption(selector, value),
  attach: (selector, path) => page.setInputFiles(selector, path),
  sees: (selector, text) => page.locator(selector, { hasText: text }).first().waitFor(),
  lacks: (selector) => page.locator(selector).first().waitFor({ state: "detached" }),
  texts: (selector) => page.locator(selector).allTextContents(),
  links: (selector) => page.locator(selector).evaluateAll((links) => links.map((link) => link.href)),
  /** Looks at each frame, and returns the milliseconds since the page was asked for. */
  timeTo: (text) =>
    page.evaluate(async (wanted) => {
      do await new Promise(requestAnimationFrame);
      while (!document.body?.textContent.includes(wanted));
      return Math.round(performance.now());
    }, text),
  async download(selector) {
    const [download] = await Promise.all([page.waitForEvent("download"), page.click(selector)]);
    return readFileSync(await download.path(), "utf8");
  },
  faults: () => faults,
};

for await (const line of createInterface({ input: process.stdin })) {
  const [name, ...input] = JSON.parse(line);
  try {
    console.log(JSON.stringify({ Ok: (await commands[name](...input)) ?? null }));
  } catch (error) {
    const shown = await page.locator("body").innerText();
    console.log(JSON.stringify({ Err: [error.message, ...faults, "The page shows:", shown].join("\n") }));
  }
}
await browser.close();
