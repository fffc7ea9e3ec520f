// Loads an export and runs it on sets of inputs, for `browser.Tab`. The server gives and takes the arrays' bytes.
async ({url, arrays, backend, path, runs}) => {
  async function feed([name, dataType, shape, address]) {
    const plain = dataType.replace(/^u?int4$/, "uint8").replace("float16", "uint16");
    const Type = globalThis[`${plain.endsWith("64") ? "Big" : ""}${plain[0].toUpperCase()}${plain.slice(1)}Array`];
    return [name, {data: new Type(await (await fetch(address)).arrayBuffer()), shape}];
  }

  const model = await (await import(url)).load({backend: backend ?? undefined, cache: false});
  try {
    const graph = path.reduce((entry, name) => entry.graphs[name], model);
    const replies = [];
    for (const [run, inputs] of runs.entries()) {
      const feeds = await Promise.all(inputs.map(feed));
      const results = Object.entries(await graph.run(Object.fromEntries(feeds)));
      const sent = results.map(async ([name, array], index) => {
        await fetch(`${arrays}out/${run}/${index}`, {method: "PUT", body: new Blob([array])});
        return [name, graph.outputs[name].dataType, array.shape];
      });
      replies.push(await Promise.all(sent));
    }
    return replies;
  } finally {
    model.destroy();
  }
}
