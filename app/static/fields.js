// Form fields made from OpenAPI schemas, so that a new field of a request needs no code here.

import { h, put } from "./dom.js";
import { label } from "./words.js";

let made = 0;

/** Without references, and without `| null`. */
export function bare(schema, api) {
  const { $ref, anyOf, ...own } = schema;
  if ($ref) return { ...bare(api.components.schemas[$ref.split("/").pop()], api), ...own };
  return anyOf ? { ...bare(anyOf.find((one) => one.type !== "null"), api), ...own } : own;
}

/** As people type one: 100000, 100,000, 1e5 or 8/255. Anything else goes as text, for the service to refuse. */
function number(text, type) {
  const grouped = type === "integer" && /^[1-9]\d{0,2}([,_ ]\d{3})+$/.test(text);
  const parts = (grouped ? text.replace(/\D/g, "") : text).split("/").map((part) => (part.trim() ? Number(part) : NaN));
  const value = parts.length === 2 ? parts[0] / parts[1] : parts.length === 1 ? parts[0] : NaN;
  return Number.isFinite(value) ? value : text;
}

function parse(text, schema, api) {
  if (schema.type === "integer" || schema.type === "number") return number(text, schema.type);
  if (isNested(schema, api)) {
    try {
      return JSON.parse(text);
    } catch {
      return text;
    }
  }
  if (schema.type !== "array") return text;
  const item = bare(schema.items, api);
  const parts = text.replace(/^\[|\]$/g, "").split(item.type === "string" ? "," : /[,;\s]+/);
  return parts.map((part) => part.trim()).filter(Boolean).map((part) => parse(part, item, api));
}

const isNested = (schema, api) =>
  schema.type === "object" || (schema.type === "array" && ["array", "object"].includes(bare(schema.items, api).type));
const withCode = (text) => text.split("`").map((part, place) => (place % 2 ? h("code", {}, part) : part));

export class Field {
  /** `control` stands in for the usual one, and `beside` goes next to it. */
  constructor(name, schema, api, { required = false, control, beside, help } = {}) {
    Object.assign(this, { name, schema, api });
    const id = `field-${++made}`;
    this.control = control ?? this.#usualControl();
    this.control.id = id;
    this.control.name = name;
    this.control.required = required;
    this.control.setAttribute("aria-describedby", `${id}-error ${id}-help`);
    this.error = h("small", { id: `${id}-error`, class: "error" });
    const choices = schema.type === "array" && bare(schema.items, api).enum;
    const format = isNested(schema, api) ? " As JSON." : choices ? ` Any of ${choices.join(", ")}.` : "";
    const title = h("label", { for: id }, label(name));
    this.element = h("div", { class: `field ${schema.type}${required ? " required" : ""}` },
      schema.type === "boolean" ? h("div", {}, this.control, title) : [title, h("div", {}, this.control, beside)],
      this.error,
      h("small", { id: `${id}-help` }, withCode((help ?? schema.description ?? "") + format)));
  }

  #usualControl() {
    const { schema } = this;
    if (schema.type === "boolean") return h("input", { type: "checkbox", checked: schema.default === true });
    if (schema.enum) {
      const choices = schema.default ? schema.enum : ["", ...schema.enum];
      return h("select", {}, choices.map((value) => h("option", { value, selected: value === schema.default }, value || "automatic")));
    }
    if (isNested(schema, this.api)) return h("textarea", { rows: 2 });
    const example = schema.type === "array" ? "a list, with commas" : this.name === "select.count" ? "all" : "";
    return h("input", { placeholder: [schema.default ?? example].flat().join(", "), autocomplete: "off", spellcheck: "false" });
  }

  /** Undefined where it is left at its default, so that the service alone holds the defaults. */
  get value() {
    const { control, schema } = this;
    if (schema.type === "boolean") return control.checked === (schema.default ?? false) ? undefined : control.checked;
    const text = control.value.trim();
    return text === "" || text === schema.default ? undefined : parse(text, schema, this.api);
  }

  set value(value) {
    if (value == null) return;
    if (this.schema.type === "boolean") this.control.checked = value;
    else this.control.value = isNested(this.schema, this.api) ? JSON.stringify(value) : [value].flat().join(", ");
  }

  fault(message) {
    put(this.error, message && withCode(message));
    this.control.ariaInvalid = message ? "true" : null;
  }
}

/** What the user gave, in the request's own nesting. */
export function values(fields) {
  const given = {};
  for (const { name, value } of fields.filter((field) => field.value !== undefined)) {
    const [outer, inner] = name.split(".");
    given[outer] = inner ? { ...given[outer], [inner]: value } : value;
  }
  return given;
}

/** Put each fault beside its field, and the rest in `general`. With no error, clear them. */
export function showFaults(fields, general, error) {
  if (error?.name === "AbortError") return;
  const about = (field, fault) => `${fault.field}.`.startsWith(`${field.name}.`);
  const faults = error?.fields ?? [];
  for (const field of fields) field.fault(faults.find((fault) => about(field, fault))?.message);
  const placed = faults.length && faults.every((fault) => fields.some((field) => about(field, fault)));
  put(general, error && !placed ? withCode(error.message) : null);
  const first = fields.find((field) => field.control.ariaInvalid);
  first?.element.closest("details")?.setAttribute("open", "");
  first?.control.focus();
}

/** The fields named in `first`, in that order, and the rest behind a disclosure. */
export function laidOut(fields, first) {
  const rest = fields.filter((field) => !first.includes(field.name));
  const grid = (some) => h("div", { class: "fields" }, some.map((field) => field?.element));
  return [
    grid(first.map((name) => fields.find((field) => field.name === name))),
    rest.length > 0 && h("details", {}, h("summary", {}, "More options"), grid(rest)),
  ];
}
