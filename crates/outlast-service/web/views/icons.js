import { html } from "../view.js";

/** Strokes on a grid of 24. @type {Record<string, string>} */
const PATHS = {
  agent: "M5 9h14v10H5zM12 5v4M9.5 13v2M14.5 13v2",
  attach: "M8 8v8a4 4 0 0 0 8 0V6.5a2.7 2.7 0 0 0-5.4 0V16",
  check: "M5 12.5l4.5 4.5L19 7.5",
  chevron: "M9.5 6l6 6-6 6",
  clock: "M12 3.5a8.5 8.5 0 1 0 0 17 8.5 8.5 0 0 0 0-17M12 7.5V12l3 2",
  close: "M6.5 6.5l11 11M17.5 6.5l-11 11",
  code: "M8.5 7l-5 5 5 5M15.5 7l5 5-5 5",
  copy: "M9 9h11v11H9zM15 5V4H4v11h1",
  down: "M12 5v14M6 13l6 6 6-6",
  download: "M12 4v11M7.5 11l4.5 4.5 4.5-4.5M5 20h14",
  edit: "M4.5 19.5l1-4.5L16 4.5 19.5 8 9 18.5zM14 6.5l3.5 3.5",
  file: "M6 3.5h8l4 4v13H6zM13.5 3.5V8H18",
  folder: "M3.5 5.5h6l2 2.5h9v11h-17z",
  inbox: "M3.5 13l3-8h11l3 8v6h-17zM3.5 13h5l1 2.5h5l1-2.5h5",
  leave: "M10 4.5H5v15h5M10 12h10M16 8l4 4-4 4",
  memory: "M7 4h10v16l-5-4-5 4z",
  menu: "M4 7h16M4 12h16M4 17h16",
  plus: "M12 5v14M5 12h14",
  restart: "M19.5 12a7.5 7.5 0 1 1-2.5-5.6M18 3v4h-4",
  send: "M12 19V5M6 11l6-6 6 6",
  shield: "M12 3.5l7.5 3V12c0 4-3 7-7.5 8.5C7.5 19 4.5 16 4.5 12V6.5z",
  stop: "M7 7h10v10H7z",
  sun: "M12 8a4 4 0 1 0 0 8 4 4 0 0 0 0-8M12 3v1.5M12 19.5V21M3 12h1.5M19.5 12H21M5.6 5.6l1 1M17.4 17.4l1 1M5.6 18.4l1-1M17.4 6.6l1-1",
  trash: "M4.5 7h15M9.5 7V4h5v3M6.5 7l1 13h9l1-13",
};

/** @param {{name: string}} props */
export function Icon({ name }) {
  return html`<svg class="icon icon-${name}" viewBox="0 0 24 24" aria-hidden="true"><path d=${PATHS[name]} /></svg>`;
}
