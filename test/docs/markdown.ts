import { readFileSync } from 'node:fs';
import GithubSlugger from 'github-slugger';
import { marked, type Token } from 'marked';

/** What the checks need of a Markdown file. */
export function readPage(path: string) {
  const text = readFileSync(path, 'utf8');
  const slugger = new GithubSlugger();
  const page = { examples: [] as { code: string; line: number }[], links: [] as string[], anchors: [] as string[] };
  marked.walkTokens(marked.lexer(text), (token) => {
    if (token.type === 'heading') page.anchors.push(slugger.slug(plainText(token)));
    if (token.type === 'link' || token.type === 'image') page.links.push(token.href);
    if (token.type === 'code' && /^(ts|typescript)\b/.test(token.lang ?? '')) {
      page.examples.push({ code: token.text, line: text.slice(0, text.indexOf(token.raw)).split('\n').length });
    }
  });
  return page;
}

function plainText(token: Token): string {
  if ('tokens' in token && token.tokens) return token.tokens.map(plainText).join('');
  return 'text' in token && token.type !== 'html' ? token.text : '';
}
