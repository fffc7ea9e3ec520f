// Evaluates WPT's conformance scripts with the harness stubbed out, and prints the cases that they declare.
// In: {file: [the operand descriptors of each case, or null]}. Out: {file: {cases, scripted, error?}}.
import fs from "node:fs";
import path from "node:path";
import { types } from "node:util";
import vm from "node:vm";
import { moveMessagePortToContext, receiveMessageOnPort } from "node:worker_threads";

const TIMEOUT_MS = 20_000;

// A new context has only the globals of JavaScript itself. These are the web's, as far as Node has them.
const WEB_GLOBALS = `AbortController AbortSignal Blob ByteLengthQueuingStrategy CompressionStream CountQueuingStrategy
  CustomEvent DOMException DecompressionStream Event EventTarget File FormData Headers MessageChannel MessageEvent
  MessagePort ReadableStream Request Response TextDecoder TextDecoderStream TextEncoder TextEncoderStream
  TransformStream URL URLSearchParams WritableStream atob btoa clearInterval clearTimeout crypto performance
  queueMicrotask setInterval setTimeout`.split(/\s+/);

const readText = (file) => new TextDecoder().decode(fs.readFileSync(file));

function newWindow(harness) {
  const present = WEB_GLOBALS.filter((name) => name in globalThis);
  const context = vm.createContext({
    ...Object.fromEntries(present.map((name) => [name, globalThis[name]])),
    navigator: { ml: {}, userAgent: "webnn" },
    location: new URL("https://web-platform.test/?cpu"),
    isSecureContext: true,
    fetch: () => new Promise(() => {}), // There is no server to answer.
    ...harness,
  });
  vm.runInContext("globalThis.self = globalThis.window = globalThis;", context);
  // Node's own structuredClone would return objects of this realm, for which the script's `instanceof Array` is false.
  const { port1, port2 } = new MessageChannel();
  const receiver = moveMessagePortToContext(port2, context);
  context.structuredClone = (value, options) => {
    port1.postMessage(value, options?.transfer);
    return receiveMessageOnPort(receiver).message;
  };
  return context;
}

// JSON.stringify would lose negative zero, NaN, the infinities and the low digits of large integers.
function encode(value) {
  if (typeof value === "bigint") return `"${value}"`;
  if (typeof value === "number") {
    if (!Number.isFinite(value)) return `"${value}"`;
    if (Object.is(value, -0)) return "-0.0";
    return String(Number.isInteger(value) && Math.abs(value) <= 2 ** 64 ? BigInt(value) : value);
  }
  if (Array.isArray(value) || types.isTypedArray(value)) return `[${Array.from(value, encode)}]`;
  if (value === null || typeof value !== "object") return JSON.stringify(value) ?? "null";
  const members = Object.entries(value).filter(([, item]) => item !== undefined);
  return `{${members.map(([key, item]) => `${JSON.stringify(key)}:${encode(item)}`)}}`;
}

function describe({ name, graph }, toleranceOf, operands) {
  let needsOperands = false;
  const watched = new Proxy(operands ?? {}, { get: (known, key) => known[key] ?? void (needsOperands = true) });
  try {
    // The harness passes over the hole that a stray comma leaves.
    for (const operator of graph.operators) operator.arguments = operator.arguments.filter(Boolean);
    const { metricType, value } = toleranceOf(graph, watched);
    // Where WPT names no value it accepts any result, which would check nothing.
    return { name, graph, needsOperands, tolerance: { metric: metricType, value: value ?? 0 } };
  } catch (error) {
    // An operand that stays unknown belongs to a graph that cannot be built, which fails whatever its tolerance.
    if (needsOperands) return { name, graph, needsOperands, tolerance: { metric: "ULP", value: 0 } };
    return { name, error: `its tolerance could not be worked out: ${error}` };
  }
}

function evaluate(file, operands) {
  const found = { cases: [], scripted: 0 };
  const count = () => void found.scripted++;
  const ignore = () => {};
  const context = newWindow({
    test: count,
    promise_test: count,
    async_test: count,
    setup: ignore,
    promise_setup: ignore,
    // The order of the arguments is not relied on, and the tests may come singly or as a list.
    declareCases(...args) {
      const toleranceOf = args.filter((arg) => typeof arg === "function").pop();
      for (const test of [args.find((arg) => typeof arg === "object")].flat()) {
        found.cases.push(describe(test, toleranceOf, operands[found.cases.length]));
      }
    },
  });
  const run = (source, filename) => vm.runInContext(source, context, { filename, timeout: TIMEOUT_MS });
  try {
    const source = readText(file);
    for (const [, script] of source.matchAll(/^\/\/\s*META:\s*script=(\S+)/gm)) {
      const helper = path.join(path.dirname(file), script.startsWith("/") ? "../.." : ".", script);
      run(readText(helper), helper);
    }
    // The helpers declare this function as a constant, so it can be shadowed but not replaced.
    run(`((webnn_conformance_test) => {${source}\n})(declareCases);`, file);
  } catch (error) {
    found.error = String(error);
  }
  return found;
}

// A script's own asynchronous set-up has no browser to work with, and declares no graphs.
process.on("unhandledRejection", () => {});
const request = Object.entries(JSON.parse(fs.readFileSync(0, "utf8")));
const files = Object.fromEntries(request.map(([file, operands]) => [file, evaluate(file, operands)]));
process.stdout.write(encode(files), () => process.exit()); // A script's timers must not keep the process alive.
