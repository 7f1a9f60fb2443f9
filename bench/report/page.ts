import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import * as prettier from 'prettier';
import { ROOT_DIRECTORY } from '../prepare.js';
import { type Result, getScenario } from '../results.js';
import { DEFAULT_GROUPS } from '../scenarios.js';
import { drawChart } from './chart.js';
import { formatRatioTable } from './ratios.js';
import { formatCode, formatName } from './tables.js';

const PAGE = join(ROOT_DIRECTORY, 'docs', 'performance.md');
const CHART = join(ROOT_DIRECTORY, 'docs', 'performance.svg');
const BLOCK = /(<!-- bench:(\w+) -->)[^]*?(<!-- \/bench -->)/g;

/** Replaces the text between the page's markers with the default groups' results, and draws the chart. */
export async function writePage(saved: Result[]): Promise<void> {
  const shown = saved.filter((result) => DEFAULT_GROUPS.includes(getScenario(result).group));
  if (shown.length === 0) throw new Error('There are no saved results to write. Run the benchmark first.');

  const blocks: Record<string, string> = {
    ratios: [formatRatioTable(shown), ...formatFailures(shown)].join('\n'),
    setup: formatSetup(shown),
  };
  const replaceBlock = (_: string, start: string, name: string, end: string): string =>
    `${start}\n\n${blocks[name]}\n\n${end}`;
  const page = readFileSync(PAGE, 'utf8').replace(BLOCK, replaceBlock);
  writeFileSync(PAGE, await prettier.format(page, { ...(await prettier.resolveConfig(PAGE)), filepath: PAGE }));
  writeFileSync(CHART, drawChart(shown));
}

function formatFailures(results: Result[]): string[] {
  return results.flatMap(({ name, rows }) =>
    rows
      .filter(({ error }) => error)
      .map(({ contender }) => `${formatName(contender)} failed in ${name}, and has no figures.`),
  );
}

function formatSetup(results: Result[]): string {
  const list = (pick: (result: Result) => string | string[]): string => [...new Set(results.flatMap(pick))].join(', ');
  return [
    `- ${list(({ machine }) => machine)}, shared by the servers and all measured processes. Node ${list(({ node }) => node)}.`,
    `- ${list(({ server }) => server)}.`,
    `- ${list(({ versions }) => Object.entries(versions).map(([name, version]) => `${formatCode(name)} ${version}`))}.`,
  ].join('\n');
}
