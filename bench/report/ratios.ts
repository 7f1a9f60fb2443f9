// The table of docs/performance.md: one line for each scenario.
import { OWN_IMPLEMENTATIONS } from '../implementations/index.js';
import { type Result, type Row, getScenario } from '../results.js';
import { findBestPeer, type Column, getMetric, formatNumber, HEADINGS, computeRatio, getRows } from './columns.js';
import { getColumns, formatName, formatTable } from './tables.js';

/** A peer counts as better only above this ratio. A smaller difference is noise. */
const SIGNIFICANT_RATIO = 1.05;
/** One sample determines each of these metrics, so a difference is not significant. */
const SINGLE_SAMPLE_COLUMNS = new Set<Column>(['longest', 'stall']);

export function formatRatioTable(results: Result[]): string {
  const headings = ['Scenario', 'Figure', 'Best peer', 'A peer wins in', 'Ours', 'Ratio', 'Ratio of p99 waits'];
  return formatTable(headings, results.map(createTableRow), 4);
}

function createTableRow(result: Result): string[] {
  const { name, description, sizes } = getScenario(result);
  const columns = getColumns(result);
  const [main] = columns;
  const ours = getRows(result, 'ours').filter(({ size }) => size === sizes.at(-1));
  const peer = ours.length > 0 ? findBestPeer(result, ours[0], main) : undefined;
  const metrics = result.rows
    .filter(({ contender }) => contender === OWN_IMPLEMENTATIONS[0])
    .map((row) => (row.error ? 'failed' : formatNumber(getMetric(row, main))));
  const ratios = (column: Column): string =>
    ours.map((row) => formatNumber(computeRatio(row, findBestPeer(result, row, column)!, column), 2)).join(' / ');
  const wins = columns
    .filter((column) => !SINGLE_SAMPLE_COLUMNS.has(column) && ours.some((row) => isPeerBetter(result, row, column)))
    .map((column) => (column === main ? `**${getShortHeading(column)}**` : getShortHeading(column)));
  return [
    `**${name}**: ${description}`,
    HEADINGS[main],
    peer ? formatName(peer.contender) : '',
    wins.join(', '),
    metrics.join(' and '),
    peer ? ratios(main) : '',
    peer && columns.includes('p99') ? ratios('p99') : '',
  ];
}

function isPeerBetter(result: Result, row: Row, column: Column): boolean {
  const peer = findBestPeer(result, row, column);
  return (
    peer !== undefined &&
    (column === 'rate' ? computeRatio(peer, row, column) : computeRatio(row, peer, column)) > SIGNIFICANT_RATIO
  );
}

function getShortHeading(column: Column): string {
  return column === 'rate' ? 'rate' : HEADINGS[column].replace(/( a call| each)?(,.*)?$/, '');
}
