import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { readPage } from './markdown.js';
import { filesIn, PAGES, ROOT } from './project.js';
import { typeCheck } from './type-check.js';

/** Whole lines without their indentation, so that an excerpt cannot start or end within one. */
const getLines = (code: string) => `\n${code.trim().replace(/^[ \t]+|\r/gm, '')}\n`;

const sources = [...filesIn('test', '.ts'), ...filesIn('sample', '.ts')].map((path) =>
  getLines(readFileSync(join(ROOT, path), 'utf8')),
);
const isExcerpt = (code: string) => sources.some((source) => source.includes(getLines(code)));

const examples = PAGES.flatMap((page) => readPage(join(ROOT, page)).examples.map((example) => ({ page, ...example })));
const MISTAKE = `import { LockModule } from 'nestjs-locked';\nLockModule.forRoot({ ttl: '5000' });`;

let getErrors: ReturnType<typeof typeCheck>;

beforeAll(() => {
  getErrors = typeCheck([MISTAKE, ...examples.map(({ code }) => code).filter((code) => !isExcerpt(code))]);
});

const getFaults = (code: string) => (isExcerpt(code) ? [] : getErrors(code));

describe('a TypeScript example in the docs', () => {
  it.each(examples)('at $page:$line is an excerpt of tested code, or compiles by itself', ({ code }) => {
    expect(getFaults(code)).toEqual([]);
  });

  it('is refused when it misuses the library', () => {
    expect(getFaults(MISTAKE)).toEqual([`Type 'string' is not assignable to type 'number'.`]);
  });
});
