/** The `key=value` pairs of a URL fragment. The engine that draws SVGs has no URLSearchParams. */

function decoded(text: string): string {
  try {
    return decodeURIComponent(text.replaceAll("+", " "));
  } catch {
    return text;
  }
}

export class Fields {
  private pairs: string[][];

  constructor(text = "") {
    this.pairs = text
      .split("&")
      .filter(Boolean)
      .map((pair) => pair.split(/=(.*)/s, 2).map(decoded));
  }

  getAll(key: string): string[] {
    return this.pairs.flatMap(([name, value = ""]) => (name === key ? value : []));
  }

  get(key: string): string | undefined {
    return this.getAll(key)[0];
  }

  has(key: string): boolean {
    return this.get(key) !== undefined;
  }

  append(key: string, value: string): void {
    this.pairs.push([key, value]);
  }

  delete(key: string): void {
    this.pairs = this.pairs.filter(([name]) => name !== key);
  }

  set(key: string, value: string): void {
    this.delete(key);
    this.append(key, value);
  }

  toString(): string {
    return this.pairs
      .map((pair) => pair.map(encodeURIComponent).join("="))
      .join("&")
      .replaceAll("%2F", "/")
      .replaceAll("%2C", ",");
  }
}
