// Loads an export and runs it on sets of inputs, for `browser.Tab`. The server gives and takes the arrays' bytes.
// It returns at once, and says on the console when it has sent the outcome, so that the caller can stop waiting for it.
(request) => {
  const {url, arrays, backend, path, runs} = JSON.parse(request);

  async function feed([name, dataType, shape], address) {
    const plain = dataType.replace(/^u?int4$/, "uint8").replace("float16", "uint16");
    const Type = globalThis[`${plain.endsWith("64") ? "Big" : ""}${plain[0].toUpperCase()}${plain.slice(1)}Array`];
    return [name, {data: new Type(await (await fetch(address)).arrayBuffer()), shape}];
  }

  async function runAll() {
    const model = await (await import(url)).load({backend: backend ?? undefined, cache: false});
    try {
      const graph = path.reduce((entry, name) => entry.graphs[name], model);
      const replies = [];
      for (const [run, inputs] of runs.entries()) {
        const feeds = await Promise.all(inputs.map((input, index) => feed(input, `${arrays}in/${run}/${index}`)));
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

  async function finish(outcome) {
    await fetch(`${arrays}outcome`, {method: "PUT", body: JSON.stringify(outcome)});
    console.debug(`${arrays}outcome`);
  }

  setTimeout(() => runAll().then((replies) => finish({replies}), (error) => finish({error: String(error)})));
}
