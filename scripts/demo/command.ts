/** Runs `command`. On failure, prints the error and exits, which also stops every server that it started. */
export async function runCommand(command: () => Promise<void>): Promise<void> {
  try {
    await command();
  } catch (error) {
    const { message, cause } = error as Error;
    console.error(cause instanceof Error ? `\n${message}\n\nCaused by: ${cause.message}` : `\n${message}`);
    process.exit(1);
  }
}

export function parsePositiveInteger(name: string, text: string, max: number): number {
  const value = Number(text);
  if (Number.isInteger(value) && value >= 1 && value <= max) return value;
  throw new Error(`${name} must be a whole number from 1 to ${max}, not "${text}".`);
}
