import { ChartLine, CircleDot, SlidersHorizontal } from "lucide-react";
import { Fragment, type ReactNode } from "react";
import type { Block, Field, Input, Output, Problem, View } from "../api/types";
import { signalName } from "../canvas/figures";
import { useProblems, within } from "../canvas/useNodes";
import { COMMANDS, openBlock, perform } from "../state/commands";
import { attempt, edit } from "../state/documents";
import { identityOf } from "../state/identities";
import { togglePlot } from "../state/runs";
import { get, pathOf, set, useStore } from "../state/store";
import { TypeIcon } from "./Palette";
import { TextBox } from "./TextBox";

export function Toggle({
  label,
  isOn,
  onClick,
  children,
}: {
  label: string;
  isOn?: boolean;
  onClick: () => unknown;
  children: ReactNode;
}) {
  return (
    <button className="icon" aria-label={label} title={label} aria-pressed={isOn} onClick={() => void onClick()}>
      {children}
    </button>
  );
}

function PortToggle({ id, port }: { id: string; port: string }) {
  const isOn = useStore((state) => state.exposed.has(id));
  const toggle = () =>
    set({ exposed: new Set(isOn ? [...get().exposed].filter((each) => each !== id) : [...get().exposed, id]) });
  return (
    <Toggle label={`Show ${port} on the block`} isOn={isOn} onClick={toggle}>
      <CircleDot size={14} />
    </Toggle>
  );
}

/** Shows a docstring's paragraphs, with what stands between backticks as code. */
function Prose({ text }: { text: string }) {
  return text
    .split(/\n\n+|\n(?=- )/)
    .map((paragraph, place) => (
      <p key={place}>
        {paragraph.split("`").map((part, index) => (index % 2 ? <code key={index}>{part}</code> : part))}
      </p>
    ));
}

function InputRow({ block, input, isFaulty }: { block: Block; input: Input; isFaulty: boolean }) {
  const { port, index, text, isNeeded } = input;
  const label = index === null ? port : `${port}[${index}]`;
  return (
    <div className="row">
      <span>{label}</span>
      <TextBox
        label={`Input ${label}`}
        value={text}
        placeholder={isNeeded ? "a name or a formula" : "optional"}
        isFormula
        isFaulty={isFaulty && Boolean(text || isNeeded)}
        onCommit={(text) => attempt({ edit: "feed", block: block.name, port, index, text })}
      />
      {!isNeeded && !text && <PortToggle id={`${block.name}<${port}`} port={port} />}
    </div>
  );
}

function FieldRow({
  block,
  field,
  isFaulty,
  canTune,
}: {
  block: Block;
  field: Field;
  isFaulty: boolean;
  canTune: boolean;
}) {
  const { name } = field;
  const text = block.fields[name];
  const tune = () => edit({ edit: "tune", block: block.name, name }).then(() => set({ tab: "parameters" }));
  return (
    <div className="row">
      <span title={name}>{name}</span>
      <TextBox
        label={`Field ${name}`}
        value={block.given.includes(name) ? text : ""}
        placeholder={field.default}
        choices={field.choices}
        isFormula={field.takesFormula}
        isFaulty={isFaulty}
        onCommit={(text) => attempt({ edit: "field", block: block.name, name, text })}
      />
      {canTune && field.isTunable && text && Number.isFinite(Number(text)) && (
        <Toggle label={`Give ${name} a slider`} onClick={tune}>
          <SlidersHorizontal size={14} />
        </Toggle>
      )}
    </div>
  );
}

function OutputRow({ block, output, view }: { block: Block; output: Output; view: View }) {
  const { name, carries, shape, clock } = output;
  const signal = carries === "report" ? `${block.name}.${name}` : signalName(block, name);
  const isPlotted = useStore((state) => state.pinned?.includes(pathOf(signal)) ?? false);
  const size = Array.isArray(shape) && (shape.join("×") || "scalar");
  const isExported = view.exports.includes(signal);
  return (
    <div className="row output">
      <span>{name}</span>
      <small>{[carries === "signal" ? size : carries, clock].filter(Boolean).join(", ")}</small>
      {view.scope.length > 0 && carries !== "report" && (
        <Toggle
          label={`Make ${name} an output of the subsystem`}
          isOn={isExported}
          onClick={() => edit({ edit: "export", signal, is_output: !isExported })}
        >
          <small>out</small>
        </Toggle>
      )}
      {carries !== "report" && output !== block.outputs[0] && <PortToggle id={`${block.name}>${name}`} port={name} />}
      {carries !== "entities" && (
        <Toggle label={`Plot ${signal}`} isOn={isPlotted} onClick={() => togglePlot(pathOf(signal))}>
          <ChartLine size={14} />
        </Toggle>
      )}
    </div>
  );
}

function BlockInspector({ block, view, problems }: { block: Block; view: View; problems: Problem[] }) {
  const type = useStore((state) => state.palette?.types.find(({ name }) => name === block.type));
  const [summary, ...rest] = (type?.about ?? "").split("\n\n");
  const fields = type?.fields ?? [];
  const isRare = (field: Field) => field.isRare && !block.given.includes(field.name);
  const row = (field: Field) => (
    <FieldRow
      key={field.name}
      block={block}
      field={field}
      canTune={!view.scope.length}
      isFaulty={problems.some((each) => each.field === field.name)}
    />
  );
  const inputs = block.inputs.filter(({ isField }) => !isField);
  const sections: [string, ReactNode[]][] = [
    ["Fields", fields.filter((field) => !isRare(field)).map(row)],
    [
      "Inputs",
      inputs.map((input) => (
        <InputRow
          key={`${input.port} ${input.index}`}
          block={block}
          input={input}
          isFaulty={problems.some(({ port }) => port === input.port)}
        />
      )),
    ],
    [
      "Outputs",
      block.outputs.map((output) => <OutputRow key={output.name} block={block} output={output} view={view} />),
    ],
  ];
  return (
    <>
      <header>
        <TypeIcon type={block.type} family={block.family} />
        <TextBox
          label="Name"
          value={block.name}
          onCommit={(text) => attempt({ edit: "rename", old: block.name, new: text.trim() })}
        />
      </header>
      <div className="prose">
        <Prose text={`\`${block.type}\` · ${summary}`} />
      </div>
      {problems.map(({ message }) => (
        <p key={message} className="problem">
          {message}
        </p>
      ))}
      {block.opens && (
        <button className="wide" onClick={() => void openBlock(block)}>
          Open the subsystem
        </button>
      )}
      {sections.map(
        ([title, rows]) =>
          rows.length > 0 && (
            <Fragment key={title}>
              <h3>{title}</h3>
              <div className="rows">{rows}</div>
            </Fragment>
          ),
      )}
      <details>
        <summary>Clock and states</summary>
        <div className="rows">{fields.filter(isRare).map(row)}</div>
      </details>
      {rest.length > 0 && (
        <details open className="prose">
          <summary>About</summary>
          <Prose text={rest.join("\n\n")} />
        </details>
      )}
    </>
  );
}

export function Inspector({ view }: { view: View }) {
  const selection = useStore((state) => state.selection);
  const problems = useProblems(view);
  const block = selection.length === 1 ? view.blocks.find(({ name }) => name === selection[0]) : undefined;
  if (block) {
    const own = problems.filter((problem) => within(view.scope, problem.block)?.split(".")[0] === block.name);
    return <BlockInspector key={identityOf(block.name).key} block={block} view={view} problems={own} />;
  }
  if (!selection.length) return <p className="quiet">Select a block to see its fields and ports.</p>;
  return (
    <>
      <p className="quiet">{selection.length} selected</p>
      {[COMMANDS.group, COMMANDS.duplicate, COMMANDS.flip, COMMANDS.remove].map((command) => (
        <button key={command.label} className="wide" onClick={() => perform(command)}>
          {command.label}
        </button>
      ))}
    </>
  );
}
