// Bar charts of the main scenarios. Colours follow the reader's light or dark scheme, on a background of their own.
import { IMPLEMENTATIONS, getLabel } from '../implementations/index.js';
import type { Result, Row } from '../results.js';
import { sortBestFirst, type Column, getMetric, formatNumber, HEADINGS, getRows } from './columns.js';

interface Panel {
  name: string;
  column: Column;
  rows: Row[];
}

const PANELS: [scenario: string, column: Column][] = [
  ['crowd', 'gap'],
  ['crowd', 'p99'],
  ['fleet', 'gap'],
  ['fleet', 'p99'],
  ['spread', 'rate'],
  ['serial', 'rate'],
];
const [MARGIN, PANEL_WIDTH, LABEL_WIDTH, BAR_WIDTH, ROW_HEIGHT, TITLE_HEIGHT] = [16, 440, 175, 195, 20, 44];

const STYLE = `
  text { font: 12px system-ui, sans-serif; fill: #1f2328 }
  .page { fill: #fff } .strong { font-weight: 600 } .title { font-size: 14px; font-weight: 600 } .hint { fill: #59636e }
  .ours { fill: #0969da } .peer { fill: #8c959f }
  @media (prefers-color-scheme: dark) {
    text { fill: #e6edf3 } .page { fill: #0d1117 } .hint { fill: #9198a1 } .ours { fill: #4493f8 } .peer { fill: #6e7681 }
  }`;

export function drawChart(results: Result[]): string {
  const panels = PANELS.flatMap(([name, column]): Panel[] => {
    const result = results.find((candidate) => candidate.name === name);
    return result ? [{ name, column, rows: [...getRows(result, 'ours'), ...getRows(result, 'peer')] }] : [];
  });
  const panelHeight = TITLE_HEIGHT + ROW_HEIGHT * Math.max(0, ...panels.map(({ rows }) => rows.length)) + MARGIN;
  const [width, height] = [2 * PANEL_WIDTH + 2 * MARGIN, Math.ceil(panels.length / 2) * panelHeight + MARGIN];
  const placed = panels.map((panel, index) => {
    const [x, y] = [MARGIN + (index % 2) * PANEL_WIDTH, MARGIN + Math.floor(index / 2) * panelHeight];
    return `<g transform="translate(${x} ${y})">\n${drawPanel(panel)}\n</g>`;
  });
  return `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}" viewBox="0 0 ${width} ${height}" role="img">
<title>nestjs-locked beside its peers</title>
<style>${STYLE}
</style>
<rect class="page" width="${width}" height="${height}" rx="6"/>
${placed.join('\n')}
</svg>
`;
}

function drawPanel({ name, column, rows }: Panel): string {
  const bars = sortBestFirst(rows, column).map((row) => ({
    role: IMPLEMENTATIONS[row.contender].role,
    label: getLabel(row.contender),
    value: getMetric(row, column),
  }));
  const scale = BAR_WIDTH / Math.max(...bars.map(({ value }) => value));
  const lines = bars.map(({ role, label, value }, index) => {
    const y = TITLE_HEIGHT + index * ROW_HEIGHT;
    const length = Math.max(1, Math.round(value * scale));
    const style = role === 'ours' ? 'strong' : 'plain';
    return (
      `<text class="${style}" x="${LABEL_WIDTH - 8}" y="${y + 11}" text-anchor="end">${label}</text>` +
      `<rect class="${role}" x="${LABEL_WIDTH}" y="${y}" width="${length}" height="14" rx="2"/>` +
      `<text class="${style}" x="${LABEL_WIDTH + length + 6}" y="${y + 11}">${formatNumber(value)}</text>`
    );
  });
  return [
    `<text class="title" y="14">${name}: ${HEADINGS[column]}</text>`,
    `<text class="hint" y="31">${column === 'rate' ? 'longer' : 'shorter'} is better</text>`,
    ...lines,
  ].join('\n');
}
