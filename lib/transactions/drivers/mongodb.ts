import { assignBeginHint, enableCallHints } from '../../core/context/hints.js';
import { getCurrentSection } from '../../core/context/section.js';
import { Transaction } from '../../core/context/transaction.js';
import type { ExportedClass, Integration } from '../integration.js';
import { interceptMethod, type Method } from '../intercept.js';
import { runCallbackInScope } from '../adapters/interceptors.js';
import { assertNotFenced } from '../fence/fence-check.js';
import { findCommitError } from '../statements/commit-check.js';
import { findUnverifiedReentry, waitForRetentionEnd } from '../statements/reentry-check.js';
import { Statement } from '../statements/statement.js';

interface Client {
  /** Set once the client has started to connect. */
  readonly topology?: object;
  readonly options: { readonly hosts: readonly { toString(): string }[] };
  startSession(): Session;
}

interface Session {
  readonly client: Client;
  inTransaction(): boolean;
  abortTransaction(): Promise<void>;
  endSession(): Promise<void>;
}

const transactionsBySession = new WeakMap<Session, Transaction>();

/** The sessions whose last commit was replaced with an abort. */
const refusedSessions = new WeakSet<Session>();

export const MONGODB: Integration = {
  packageName: 'mongodb',
  commonJsModules: {
    'lib/sessions.js': ({ ClientSession }: Record<string, ExportedClass>) => instrumentSession(ClientSession.prototype),
    'lib/sdam/topology.js': ({ Topology }: Record<string, ExportedClass>) => instrumentTopology(Topology.prototype),
  },
  dependents: ['mongoose', '@mikro-orm/mongodb'],
  clients: [
    {
      members: ['withSession', 'startSession', 'connect', 'db'],
      // A session that runs nothing never reaches the server.
      instrument(client: Client) {
        const session = client.startSession();
        instrumentSession(session);
        session.endSession().catch(() => {});
      },
    },
  ],
};

function instrumentSession(session: object): void {
  interceptMethod(session, 'startTransaction', observeStart);
  interceptMethod(session, 'commitTransaction', observeCommit);
  interceptMethod(session, 'abortTransaction', observeAbort);
  interceptMethod(session, 'endSession', endTransactionAfter);
  interceptMethod(session, 'withTransaction', runCallbackInScope);
}

/** Every operation selects a server, in its caller's async context. */
function instrumentTopology(topology: object): void {
  interceptMethod(topology, 'selectServer', observeOperation);
}

function observeStart(this: Session, proceed: Method, args: unknown[]): unknown {
  const result = proceed(...args);
  if (this.client.topology) instrumentTopology(this.client.topology);
  const transaction = new Transaction(this.client.options.hosts.join(), getCurrentSection());
  transactionsBySession.get(this)?.end();
  transactionsBySession.set(this, transaction);
  refusedSessions.delete(this);
  enableCallHints();
  assignBeginHint(transaction);
  return result;
}

function observeOperation(proceed: Method, args: unknown[], statement: Statement = new Statement('')): unknown {
  const { session, operationName } = (args[1] ?? {}) as { session?: Session; operationName?: string };
  const transaction = session?.inTransaction() ? transactionsBySession.get(session) : undefined;
  if (operationName === 'abortTransaction' || operationName === 'commitTransaction') return proceed(...args);
  assertNotFenced('MongoDB', statement);
  const reentry = findUnverifiedReentry(statement, transaction);
  if (reentry) return waitForRetentionEnd(reentry).then(() => observeOperation(proceed, args, statement));
  if (transaction) {
    statement.addLocksTo(transaction);
    transaction.idleSince = performance.now();
  }
  return proceed(...args);
}

async function observeCommit(this: Session, proceed: Method, args: unknown[]): Promise<unknown> {
  const transaction = transactionsBySession.get(this);
  const error = transaction && findCommitError(new Statement(''), transaction);
  if (error && this.inTransaction()) {
    await this.abortTransaction();
    refusedSessions.add(this);
    // `withTransaction` calls this method on any error of a commit.
    throw Object.assign(error, { hasErrorLabel: () => false });
  }
  if (transaction) transaction.idleSince = Infinity;
  try {
    const result = await proceed(...args);
    transaction?.end();
    return result;
  } catch (cause) {
    // Such a commit may still take effect, or be retried.
    const isOutcomeUnknown = (cause as { errorLabels?: string[] }).errorLabels?.includes(
      'UnknownTransactionCommitResult',
    );
    if (transaction && isOutcomeUnknown) transaction.idleSince = performance.now();
    else transaction?.end();
    throw cause;
  }
}

/** The driver rejects a second abort, which would hide the error of a refused commit. */
function observeAbort(this: Session, proceed: Method, args: unknown[]): Promise<unknown> {
  return refusedSessions.delete(this) ? Promise.resolve() : endTransactionAfter.call(this, proceed, args);
}

function endTransactionAfter(this: Session, proceed: Method, args: unknown[]): Promise<unknown> {
  const transaction = transactionsBySession.get(this);
  const result = proceed(...args) as Promise<unknown>;
  return transaction ? result.finally(() => transaction.end()) : result;
}
