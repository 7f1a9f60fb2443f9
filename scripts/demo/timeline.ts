import type { Receipt } from '../../sample/stock/stock.service.js';

const WIDTH = 40;

export interface Sale extends Receipt {
  server: number;
}

/** One row a sale, with a bar from its read of the stock to its write. Bars that overlap are a race. */
export function drawTimeline(sales: Sale[]): string {
  if (sales.length === 0) return '';
  const sortedSales = sales.toSorted((a, b) => a.readAt - b.readAt);
  const start = sortedSales[0].readAt;
  const duration = Math.max(...sales.map(({ writtenAt }) => writtenAt)) - start;
  const getColumnIndex = (time: number) => Math.round(((time - start) / duration) * WIDTH);

  const rows = sortedSales.map(({ server, readAt, writtenAt, stockBefore }) => {
    const bar = ' '.repeat(getColumnIndex(readAt)).padEnd(getColumnIndex(writtenAt), '█').padEnd(WIDTH);
    return `  server ${String(server).padStart(2)} │${bar}│ read ${stockBefore}, wrote ${stockBefore - 1}`;
  });
  return [...rows, `${' '.repeat(12)}0${`${duration} ms`.padStart(WIDTH + 1)}`].join('\n');
}
