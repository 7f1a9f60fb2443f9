/**
 * Finds the receivers of the store's hints. A claim is registered only after its first request has failed to get the key,
 * so that an uncontended call costs no map entry.
 */
export class HintRouter<Receiver> {
  /** Increases with each hint that may have been meant for a claim that was not yet registered. */
  missedHintCount = 0;
  readonly receiversByOwner = new Map<string, Receiver>();

  routeToOwner(owner: string): Receiver | undefined {
    const receiver = this.receiversByOwner.get(owner);
    if (!receiver) this.missedHintCount++;
    return receiver;
  }

  routeToAll(): Receiver[] {
    this.missedHintCount++;
    return [...this.receiversByOwner.values()];
  }
}
