// The tokenizer of `@huggingface/tokenizers`, with the defaults that transformers has in Python.

export function openTokenizer(Tokenizer, definition) {
  const tokenizer = new Tokenizer(definition, {
    clean_up_tokenization_spaces: false,
    unk_token: definition.model.unk_token,
  });
  return {
    /** The ids of a text's tokens, with the special tokens that the model puts around a text if `addSpecial`. */
    encode: (text, addSpecial = false) => tokenizer.encode(text, {add_special_tokens: addSpecial}).ids,
    /** A model with a padded vocabulary may choose an id that has no token. As in Python, it has no text either. */
    decode(ids, skipSpecial = true) {
      const known = ids.filter((id) => tokenizer.id_to_token(id) !== undefined);
      return known.length ? tokenizer.decode(known, {skip_special_tokens: skipSpecial}) : "";
    },
  };
}

/** A tokenizer may have added tokens that the model has no row for. A browser would read the last row in their place. */
export function checkTokens(tokenizer, ids, vocabularySize) {
  const unknown = ids.find((id) => id >= vocabularySize);
  if (unknown === undefined) return ids;
  const token = JSON.stringify(tokenizer.decode([unknown], false));
  throw new RangeError(`The text holds the token ${token}, which the tokenizer has but the model lacks.`);
}
