// Runs an export once, for `browser.Tab.run`. The server gives the inputs' bytes and takes those of the outputs.
async (request) => {
  const [url, arrays, names] = JSON.parse(request);
  const {load} = await import(url);
  const context = await navigator.ml?.createContext();
  try {
    const model = await load(context);
    const feeds = names.map(async (name, index) => {
      const dataType = model.inputs[name]?.dataType.replace(/^u?int4$/, "uint8") ?? "uint8";
      const type = `${dataType.endsWith("64") ? "Big" : ""}${dataType[0].toUpperCase()}${dataType.slice(1)}Array`;
      return [name, new globalThis[type](await (await fetch(`${arrays}in${index}`)).arrayBuffer())];
    });
    const results = await model.run(Object.fromEntries(await Promise.all(feeds)));
    const outputs = Object.entries(model.outputs).map(async ([name, {dataType, shape}], index) => {
      await fetch(`${arrays}out${index}`, {method: "PUT", body: new Blob([results[name]])});
      return [name, dataType, shape];
    });
    return JSON.stringify(await Promise.all(outputs));
  } finally {
    context?.destroy();
  }
}
