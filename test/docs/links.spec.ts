import { existsSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { readPage } from './markdown.js';
import { PAGES, ROOT } from './project.js';

function resolves(page: string, link: string) {
  const [file, anchor] = link.split('#').map(decodeURIComponent);
  const target = join(ROOT, file ? join(dirname(page), file) : page);
  if (!existsSync(target)) return false;
  return !anchor || !target.endsWith('.md') || readPage(target).anchors.includes(anchor);
}

describe('the relative links', () => {
  it.each(PAGES)('of %s lead to files and headings that exist', (page) => {
    const { links } = readPage(join(ROOT, page));

    expect(links.filter((link) => !URL.canParse(link) && !resolves(page, link))).toEqual([]);
  });

  it('are refused when the file or the heading is missing', () => {
    expect(resolves('README.md', 'docs/recipes.md#bullmq')).toBe(true);
    expect(resolves('README.md', 'docs/recipes.md#no-such-heading')).toBe(false);
    expect(resolves('docs/recipes.md', 'docs/recipes.md')).toBe(false);
  });
});
