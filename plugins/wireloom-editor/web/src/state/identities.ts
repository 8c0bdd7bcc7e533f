// The user goes on working while the server renames a block. An identity stands for the block under either name.

export interface Identity {
  readonly key: number;
  name: string;
}

const identities = new Map<string, Identity>();
let lastKey = 0;

export function identityOf(name: string): Identity {
  const identity = identities.get(name) ?? { key: ++lastKey, name };
  identities.set(name, identity);
  return identity;
}

export function moveIdentity(old: string, name: string): void {
  const identity = identityOf(old);
  identities.delete(old);
  identities.set(name, identity);
  identity.name = name;
}
