import { interceptMethod } from '../intercept.js';
import { Statement } from '../statements/statement.js';

type EntityData = Record<string, unknown>;

interface Comparator {
  prepareEntity(entity: object): EntityData;
  diffEntities(entityClass: unknown, original: EntityData, current: EntityData): EntityData;
}

interface Entity extends EntityData {
  readonly __helper: { readonly __originalEntityData?: EntityData; readonly __em?: { getComparator(): Comparator } };
}

/**
 * Under a lock, makes `findOne` query the database for an entity that is in the identity map. MikroORM then merges the
 * row into the entity, and keeps the changes that have not been flushed.
 */
export function reloadEntitiesUnderLock(entityManager: object, entityFactory: object): void {
  interceptMethod(entityManager, 'shouldRefresh', (proceed, args) => isUnderLock() || proceed(...args));
  interceptMethod(entityFactory, 'mergeData', (proceed, args) => {
    const [metadata, entity, row] = args as [{ class: unknown }, Entity, EntityData];
    proceed(...args);
    if (isUnderLock()) mergeNulls(metadata.class, entity, row);
  });
}

function isUnderLock(): boolean {
  return new Statement('').locks.length > 0;
}

/** MikroORM's merge never replaces a value with `null`. */
function mergeNulls(entityClass: unknown, entity: Entity, row: EntityData): void {
  const { __originalEntityData: original, __em: entityManager } = entity.__helper;
  const names = Object.keys(row).filter((name) => row[name] === null && (original?.[name] ?? null) !== null);
  if (!original || !entityManager || names.length === 0) return;
  const comparator = entityManager.getComparator();
  const changes = comparator.diffEntities(entityClass, original, comparator.prepareEntity(entity));
  for (const name of names) if (!(name in changes)) entity[name] = original[name] = null;
}
