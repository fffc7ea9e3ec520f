// The tokenizer of `@huggingface/tokenizers`, with the defaults that transformers has in Python.

export function openTokenizer(Tokenizer, definition) {
  const tokenizer = new Tokenizer(definition, {clean_up_tokenization_spaces: false, unk_token: definition.model.unk_token});
  return {
    /** The ids of a text's tokens, with the special tokens that the model puts around a text if `addSpecial`. */
    encode: (text, addSpecial = false) => tokenizer.encode(text, {add_special_tokens: addSpecial}).ids,
    decode: (ids, skipSpecial = true) => (ids.length ? tokenizer.decode(ids, {skip_special_tokens: skipSpecial}) : ""),
  };
}
