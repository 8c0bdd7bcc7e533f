// Opening, editing and saving. Requests wait their turn, so each edit is made to the revision before it.
import { call, Refusal, STALE } from "../api/client";
import type { Point, Step, View } from "../api/types";
import { adapted, arrange, arrangeAnew } from "../canvas/arrange";
import { figuresOf } from "../canvas/figures";
import { identityOf, moveIdentity } from "./identities";
import { forgetRuns, rerunIfQuick } from "./runs";
import { ask, complain, get, NO_RESULTS, say, select, set } from "./store";

/** The edits that depend on where the other blocks are, and so store the automatic layout. */
const SPATIAL_EDITS = new Set(["place", "add", "paste", "group", "flip", "note"]);
/** A diagram with one of these is checked before it is laid out, since only the check finds their outputs. */
const GAIN_OUTPUTS = new Set(["Demux", "Router", "StateMachine"]);

let queue: Promise<unknown> = Promise.resolve();

function inTurn<Result>(task: () => Promise<Result>): Promise<Result> {
  const result = queue.then(task);
  queue = result.catch(() => undefined);
  return result;
}

/** Resolves once the edits so far have been made. */
export function settled(): Promise<unknown> {
  return queue;
}

function here(): { key: string; scope: string[] } {
  const { key = "", scope = [] } = get().view ?? {};
  return { key, scope };
}

function isSamePlace(a: View | null, b: View): boolean {
  return a?.key === b.key && a.scope.join() === b.scope.join();
}

/** Shows what the server has sent, after finding positions for the blocks that have none. */
async function show(view: View, known: ReadonlyMap<string, Point> | null = null): Promise<void> {
  const isNewPlace = !known && !isSamePlace(get().view, view);
  const exposed = isNewPlace ? new Set<string>() : get().exposed;
  let placed = isNewPlace ? new Map<string, Point>() : (known ?? get().placed);
  if (view.blocks.some(({ name, at }) => !at && !placed.has(name))) {
    if (!view.isChecked && view.blocks.some(({ type }) => GAIN_OUTPUTS.has(type))) {
      view = { ...(await call<View>("check", { key: view.key, scope: view.scope })), selected: view.selected };
    }
    placed = new Map([...placed, ...(await arrange(figuresOf(view, exposed), placed))]);
  } else if (isNewPlace) {
    placed = adapted(figuresOf(view, exposed), view.notes) ?? (await arrangeAnew(view, exposed));
  }
  const names = new Set([...view.blocks, ...view.notes].map(({ name }) => name));
  const selection = isNewPlace ? [] : get().selection.filter((name) => names.has(name));
  set({ view, placed, exposed, selection, isOffline: false });
  if (isNewPlace) set({ fittings: get().fittings + 1, selectedWire: null, typing: null });
  if (view.selected) select(view.selected);
  const hash = `#${encodeURIComponent(view.key).replace(/%3A|%2F/g, decodeURIComponent)}`;
  if (location.hash !== hash) history.pushState(null, "", hash);
  document.title = `${view.isDirty ? "• " : ""}${view.title || nameOf(view.key)} – Wireloom`;
  if (view.isChecked) rerunIfQuick();
  else void check();
}

let isChecking = false;

/** Fetches the problems, shapes and clocks. Edits go on meanwhile, and the newest version is checked next. */
async function check(again = false): Promise<void> {
  if (isChecking) return;
  isChecking = true;
  try {
    const checked = await call<View>("check", { ...here(), again });
    await inTurn(async () => {
      isChecking = false;
      const { view } = get();
      if (isSamePlace(view, checked) && view?.revision === checked.revision) await show(checked);
      else if (!view?.isChecked) void check();
    });
  } catch (error) {
    isChecking = false;
    complain(error);
  }
}

export function nameOf(key: string): string {
  return key.startsWith("new:") ? "Untitled" : key.slice(key.indexOf(":") + 1);
}

export function askForTrust(reason: string, action: () => unknown): void {
  const advice = "That code can do all that you can on this computer. Go on only if you trust where it came from.";
  ask("Trust this diagram?", `${reason} ${advice}`, { label: "Trust it", action });
}

export async function open(key: string, scope: string[] = [], trust = false, request = "open"): Promise<void> {
  try {
    await inTurn(async () => {
      const view = await call<View>(request, { key, scope, trust });
      if (view.key !== get().view?.key) {
        forgetRuns();
        set({ ...NO_RESULTS, tab: "parameters", bottomTab: "plots" });
      }
      await show(view);
    });
  } catch (error) {
    if (!(error instanceof Refusal)) return complain(error);
    const { question } = error;
    if (question === "trust") askForTrust(error.message, () => open(key, scope, true, request));
    else if (question === "draft") {
      const drop = { label: "Discard it, and open the file", action: () => open(key, scope, trust, "revert") };
      ask("The unsaved work cannot be read", error.message, drop);
    } else if (error.status && key !== here().key) {
      const again = { label: "Try again", action: () => open(key, scope, trust, request) };
      ask("The diagram cannot be opened", error.message, again, {
        label: "Open another",
        action: () => set({ dialog: { kind: "open" } }),
      });
    } else complain(error);
  }
}

export function openNew(): Promise<void> {
  return open(`new:${new Date().toISOString()}`);
}

export function enter(scope: string[]): Promise<void> {
  return open(here().key, scope);
}

export function grantTrust(): Promise<void> {
  return open(here().key, here().scope, true);
}

export function revert(): Promise<void> {
  set({ placed: new Map() });
  return open(here().key, here().scope, false, "revert");
}

/** Notices what other programs and tabs have changed. */
export async function refresh(): Promise<void> {
  if (!get().view || get().dialog) return;
  await enter(here().scope);
  await check(true);
}

/** Returns a function that gives the step with the name that its block has by then. */
function tiedToBlock(step: Step): () => Step {
  const field = step.edit === "rename" ? "old" : "block";
  const name = step[field];
  if (typeof name !== "string") return () => step;
  const identity = identityOf(name);
  return () => ({ ...step, [field]: identity.name });
}

/** Makes edits as one step of undo. Resolves to the reason if they were refused. */
export async function attempt(...steps: Step[]): Promise<string | null> {
  const waiting = steps.map(tiedToBlock);
  try {
    await inTurn(async () => {
      steps = waiting.map((renamed) => renamed());
      const { placed, view } = get();
      const stored = steps.some((step) => SPATIAL_EDITS.has(step.edit)) ? placed : new Map<string, Point>();
      const placing = stored.size ? [{ edit: "place", positions: Object.fromEntries(stored) }] : [];
      const edited = await call<View>("edit", { ...here(), revision: view?.revision, steps: [...placing, ...steps] });
      const kept = new Map([...get().placed].filter(([name, at]) => stored.get(name) !== at));
      for (const step of steps.filter(({ edit }) => edit === "rename"))
        followRename(String(step.old), String(step.new), kept);
      for (const { names } of steps.filter(({ edit }) => edit === "group")) {
        for (const name of names as string[]) followRename(name, `${edited.selected?.[0]}.${name}`, kept);
      }
      await show(edited, kept);
    });
    return null;
  } catch (error) {
    if (!(error instanceof Refusal)) throw error;
    if (error.question === "trust") {
      askForTrust(error.message, () => grantTrust().then(() => edit(...steps)));
      return null;
    }
    if (error.status === STALE) void refresh();
    if (!error.status) complain(error);
    return error.message;
  }
}

function followRename(old: string, name: string, placed: Map<string, Point>): void {
  const at = placed.get(old);
  if (at) placed.set(name, at);
  moveIdentity(old, name);
  const prefix = here()
    .scope.map((each) => `${each}.`)
    .join("");
  const renamed = (signal: string) =>
    `${signal}.`.startsWith(`${prefix}${old}.`) ? prefix + name + signal.slice(prefix.length + old.length) : signal;
  const { pinned, peeked, selection } = get();
  set({
    pinned: pinned?.map(renamed) ?? null,
    peeked: peeked && renamed(peeked),
    selection: selection.map((each) => (each === old ? name : each)),
  });
}

export async function edit(...steps: Step[]): Promise<void> {
  const refusal = await attempt(...steps);
  if (refusal && !get().isOffline) complain(refusal);
}

export function step(direction: "undo" | "redo"): Promise<void> {
  return inTurn(async () => show(await call<View>(direction, here()))).catch(complain);
}

export function copy(names: readonly string[], positions: Record<string, Point>): Promise<unknown> {
  return inTurn(() => call("copy", { ...here(), names, positions })).catch(complain);
}

export async function save(name: string | null = null, overwrite = false): Promise<void> {
  try {
    await inTurn(async () => show(await call<View>("save", { ...here(), name, overwrite }), get().placed));
    say(`Saved ${nameOf(here().key)}`);
  } catch (error) {
    if (!(error instanceof Refusal)) return complain(error);
    const { question } = error;
    const replace = { label: "Overwrite it", action: () => save(name, true) };
    const elsewhere = { label: "Save as…", isMain: true, action: () => set({ dialog: { kind: "save" } }) };
    const theirs = { label: "Load it, and drop my changes", action: revert };
    if (question === "name") elsewhere.action();
    else if (question === "exists") ask("Replace the file?", error.message, replace, elsewhere);
    else if (question === "changed") ask("The file has changed", error.message, theirs, replace, elsewhere);
    else complain(error);
  }
}
