// Completes a typed label from the gallery's labels and the list of makes and models.

const removeDiacritics = (text) => text.normalize("NFD").replace(/\p{Mark}/gu, "");

// Fills `datalist` with `labels`, followed by those of `modelNames` that are not among them.
// A browser also matches an option's text, so "skoda" finds "Škoda".
export function setNameOptions(datalist, labels, modelNames) {
  const labelKeys = new Set(labels.map((label) => label.toLowerCase()));
  const names = [...labels, ...modelNames.filter((name) => !labelKeys.has(name.toLowerCase()))];
  datalist.replaceChildren(...names.map((name) => new Option(removeDiacritics(name), name)));
}
