export const element = (id) => document.getElementById(id);

export const make = (tag, properties) => Object.assign(document.createElement(tag), properties);

/** Text is only ever set as text, so that no name can become markup. An empty text hides the element. */
export function say(id, text) {
  element(id).textContent = text ?? "";
  element(id).hidden = !text;
}

/** The server's response. It throws an error whose message is fit to show. */
export async function request(address, body) {
  let response;
  try {
    response = await fetch(address, body === undefined ? {} : { method: "POST", body });
  } catch {
    throw new Error("The server does not answer. Start it again, and open the new address that it prints.");
  }
  if (response.ok) return response;
  const isJson = response.headers.get("content-type")?.includes("json");
  throw new Error(isJson ? (await response.json()).error : await response.text());
}

/** The server's reply, from its JSON. */
export const ask = async (address, body) => (await request(address, body)).json();
