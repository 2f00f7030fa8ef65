// Two bar charts side by side, as SVG: turns per second, and CPU per turn.
import { num } from "./report.mjs";
import { OURS } from "./systems.mjs";

const [ROW, TOP, NAMES, PANEL, BAR] = [24, 36, 140, 300, 240];
const PANELS = { turnsPerSecond: "Turns per second (more is better)", cpuMsPerTurn: "CPU ms per turn (less is better)" };

export function chart(results) {
  const durable = Object.entries(results).filter(([name, { throughput }]) => name !== "plain" && throughput?.turns);
  const rows = durable.map(([name, { throughput }]) => ({ name, ...throughput }));
  rows.sort((a, b) => b.turnsPerSecond - a.turnsPerSecond);
  const text = (x, y, words, more = "") => `<text x="${x}" y="${y}" ${more}>${words}</text>`;
  const parts = rows.map(({ name }, row) => text(NAMES - 10, TOP + row * ROW + 13, name, 'text-anchor="end"'));
  for (const [panel, [figure, title]] of Object.entries(PANELS).entries()) {
    const [x, most] = [NAMES + panel * PANEL, Math.max(...rows.map((it) => it[figure]))];
    parts.push(text(x, 22, title, 'font-weight="600"'));
    for (const [row, { name, [figure]: value }] of rows.entries()) {
      const [y, width] = [TOP + row * ROW, Math.max(1, Math.round((BAR * value) / most))];
      const fill = name in OURS ? "#2f6fde" : "#9aa3af";
      parts.push(`<rect x="${x}" y="${y}" width="${width}" height="17" rx="2" fill="${fill}"/>`);
      parts.push(text(x + width + 6, y + 13, num(value)));
    }
  }
  const [width, height] = [NAMES + 2 * PANEL, TOP + rows.length * ROW + 8];
  return `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}" font-family="system-ui, sans-serif" font-size="13" fill="#1f2430">
<rect width="100%" height="100%" fill="#fff"/>
${parts.join("\n")}
</svg>
`;
}
