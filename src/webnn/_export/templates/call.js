// Calls an async function for `browser.Tab`, and sends the outcome to the server. It returns at once, and says on the
// console when it has sent that, so that the caller can stop waiting.
(work, request, address) => {
  async function finish(outcome) {
    await fetch(address, {method: "PUT", body: JSON.stringify(outcome)});
    console.debug(address);
  }

  setTimeout(() => work(JSON.parse(request)).then((result) => finish({result}), (error) => finish({error: String(error)})));
}
