// Runs an export once, for `browser.run_module`. Arrays come and go as base64.
async (request) => {
  const [url, sent] = JSON.parse(request);
  const {load} = await import(url);
  const context = await navigator.ml?.createContext();
  try {
    const model = await load(context);
    const feeds = sent.map(([name, text]) => {
      const dataType = model.inputs[name]?.dataType.replace(/^u?int4$/, "uint8") ?? "uint8";
      const type = `${dataType.endsWith("64") ? "Big" : ""}${dataType[0].toUpperCase()}${dataType.slice(1)}Array`;
      return [name, new globalThis[type](Uint8Array.fromBase64(text).buffer)];
    });
    const results = await model.run(Object.fromEntries(feeds));
    return JSON.stringify(
      Object.entries(model.outputs).map(([name, {dataType, shape}]) => {
        return [name, dataType, shape, new Uint8Array(results[name].buffer).toBase64()];
      }),
    );
  } finally {
    context?.destroy();
  }
}
