// Turning tokens into text as they come.

/**
 * A token may end within a character, and its text may depend on the token before, as when a decoder drops the space
 * at the start. So new tokens are decoded after the last ones that gave whole characters.
 */
export class Detokenizer {
  text = "";
  #tokenizer;
  #window; // Those earlier tokens, and then the ones whose text is not whole yet.
  #earlier; // How many of them are earlier ones.
  #given; // How much of the window's text is not new.

  /** The text is what continues that of the tokens `before`. */
  constructor(tokenizer, before = []) {
    this.#tokenizer = tokenizer;
    this.#begin([...before]);
  }

  /** The text that a token adds. It is empty while a character is incomplete, unless no more tokens will come. */
  push(id, isLast = false) {
    this.#window.push(id);
    const decoded = this.#tokenizer.decode(this.#window);
    const whole = isLast ? decoded : decoded.replace(/\uFFFD$/, "");
    const piece = whole.slice(this.#given);
    this.text += piece;
    this.#given += piece.length;
    if (piece && whole === decoded) this.#begin(this.#window.slice(this.#earlier));
    return piece;
  }

  #begin(tokens) {
    this.#window = tokens;
    this.#earlier = tokens.length;
    this.#given = this.#tokenizer.decode(tokens).length;
  }
}
