// Results as Markdown, which also reads well in a terminal.
import { type ImplementationName, IMPLEMENTATIONS, getLabel, OWN_IMPLEMENTATIONS } from '../implementations/index.js';
import { type Result, type Row, getScenario } from '../results.js';
import { MEASUREMENTS } from '../measurements.js';
import { type Column, getMetric, formatNumber, HEADINGS, computeSpread } from './columns.js';
import type { Target, TargetResult } from './targets.js';

const WITH_SPREAD = new Set<Column>(['rate', 'gap', 'p99', 'timeEach']);

export const formatCode = (text: string): string => `\`${text.replaceAll('`', "'").replaceAll(/\s+/g, ' ')}\``;
const formatTitle = ({ name, node }: Result): string => `${name}, Node ${parseInt(node)}`;

export function formatName(contender: ImplementationName): string {
  return IMPLEMENTATIONS[contender].role === 'reference' ? `_${getLabel(contender)}_` : formatCode(getLabel(contender));
}

export function getColumns(result: Result): Column[] {
  const { columns, measurement } = getScenario(result);
  return columns ?? MEASUREMENTS[measurement].columns;
}

/** The first `textColumns` are aligned left, and the rest right. */
export function formatTable(headings: string[], rows: string[][], textColumns: number): string {
  const widths = headings.map((_, index) => Math.max(4, ...[headings, ...rows].map((row) => row[index].length)));
  const pad = (cell: string, index: number): string =>
    index < textColumns ? cell.padEnd(widths[index]) : cell.padStart(widths[index]);
  const rule = widths.map((width, index) => '-'.repeat(width - 1) + (index < textColumns ? '-' : ':'));
  return [headings, rule, ...rows].map((row) => `| ${row.map(pad).join(' | ')} |\n`).join('');
}

function formatCell(row: Row, column: Column): string {
  const metric = formatNumber(getMetric(row, column));
  if (row.rounds.length === 1 || !WITH_SPREAD.has(column)) return metric;
  return `${metric} ±${Math.round(computeSpread(row, column) * 100)}%`;
}

/** Formats one scenario's table, followed by the errors of the failed rows. */
export function formatResultSection(result: Result): string {
  const { description, sizes } = getScenario(result);
  const columns = getColumns(result);
  const label = ({ contender, size }: Row): string =>
    formatName(contender) + (sizes.length > 1 ? `, ${formatNumber(size)}` : '');
  const rows = result.rows
    .filter(({ error }) => !error)
    .map((row) => [label(row), ...columns.map((column) => formatCell(row, column))]);
  const length = `${result.rounds} ${result.rounds === 1 ? 'round' : 'rounds'}${result.seconds ? ` of ${result.seconds} s` : ''}`;
  return [
    `### ${formatTitle(result)}\n`,
    `${description[0].toUpperCase()}${description.slice(1)}. ${length}.\n`,
    formatTable(['', ...columns.map((column) => HEADINGS[column])], rows, 1),
    ...result.rows.flatMap((row) => (row.error ? `${label(row)} **failed**: ${formatCode(row.error)}\n` : [])),
  ].join('\n');
}

function evaluateTarget(target: Target, result: Result, contender: ImplementationName): TargetResult | undefined {
  const ownRows = result.rows.filter((row) => row.contender === contender);
  if (ownRows.some(({ error }) => error)) return { text: 'failed', outcome: '**missed**' };
  return ownRows.length > 0 ? target.evaluate(ownRows, result) : undefined;
}

export function formatTargetTable(results: Result[]): string {
  const rows = results.flatMap((result) =>
    getScenario(result).targets.map((target) => {
      const targetResults = OWN_IMPLEMENTATIONS.map((contender) => evaluateTarget(target, result, contender));
      const cells = targetResults.map((targetResult) =>
        targetResult ? `${targetResult.text} ${targetResult.outcome}` : '–',
      );
      return [
        formatTitle(result),
        target.goal,
        targetResults.find((targetResult) => targetResult?.baselineLabel)?.baselineLabel ?? '',
        ...cells,
      ];
    }),
  );
  return rows.length > 0
    ? formatTable(['scenario', 'target', 'against', ...OWN_IMPLEMENTATIONS.map(formatName)], rows, 3)
    : '';
}
