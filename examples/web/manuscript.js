/** The text on the page. Only its end is kept, so that the page's memory does not grow either. */
export class Manuscript {
  static #MOST_CHARACTERS = 5000;

  #sheet;
  #paragraph = new Text();
  #lineEnds = 0;

  /** @param {HTMLElement} sheet */
  constructor(sheet) {
    this.#sheet = sheet;
  }

  /** @param {string} opening */
  start(opening) {
    this.#sheet.replaceChildren();
    this.#lineEnds = 0;
    this.#addParagraph();
    const mark = document.createElement("mark");
    mark.textContent = opening;
    this.#paragraph.before(mark);
  }

  /**
   * The model breaks its lines as its books did, and only an empty line ends a paragraph.
   * @param {string} text
   */
  append(text) {
    const sheet = this.#sheet;
    const isFollowing = sheet.scrollHeight - sheet.scrollTop - sheet.clientHeight < 40;
    for (const [part] of text.matchAll(/\n|[^\n]+/g)) {
      if (part === "\n") {
        this.#lineEnds += 1;
        continue;
      }
      if (this.#lineEnds > 1) this.#addParagraph();
      this.#paragraph.appendData(this.#lineEnds === 1 ? ` ${part}` : part);
      this.#lineEnds = 0;
    }
    this.#forgetOldest();
    if (isFollowing) sheet.scrollTop = sheet.scrollHeight;
  }

  #addParagraph() {
    this.#paragraph = new Text();
    this.#sheet.appendChild(document.createElement("p")).append(this.#paragraph);
  }

  #forgetOldest() {
    const sheet = this.#sheet;
    let excess = sheet.textContent.length - Manuscript.#MOST_CHARACTERS;
    while (sheet.childElementCount > 1 && excess >= sheet.firstChild.textContent.length) {
      excess -= sheet.removeChild(sheet.firstChild).textContent.length;
    }
    if (this.#paragraph.length > 2 * Manuscript.#MOST_CHARACTERS) {
      this.#paragraph.deleteData(0, Manuscript.#MOST_CHARACTERS);
    }
  }
}
