// Requests to obit web, and the token that they carry.
// sessionStorage and a BroadcastChannel belong to one port, where a cookie would go to all of them.

const BORROWING_TAKES = 400; // milliseconds, at most
const otherTabs = new BroadcastChannel("token");
const listeners = [];
let accepted = false; // the server took this tab's token when it was last sent

export class Refusal extends Error {
  constructor(status, words) {
    super(words);
    this.status = status;
  }
}

export async function ask(path, method = "GET") {
  const headers = { Authorization: `Bearer ${sessionStorage.getItem("token")}` };
  let response, text;
  try {
    response = await fetch(path, { method, headers });
    text = await response.text();
  } catch {
    throw new Refusal(0, "obit web is not answering; the jobs are not affected");
  }
  accepted = response.status !== 401;
  if (!response.ok) throw new Refusal(response.status, text);
  return text;
}

export const hasToken = () => sessionStorage.getItem("token") !== null;
export const keepToken = (text) => sessionStorage.setItem("token", text.replace(/[^\w-]/g, ""));
export const onToken = (listener) => listeners.push(listener);

// A new tab asks the open ones for the token. It is done once one has answered, or none does.
export function borrowToken() {
  if (hasToken()) return;
  otherTabs.postMessage({ wanted: true });
  return new Promise((done) => (onToken(done), setTimeout(done, BORROWING_TAKES)));
}

otherTabs.addEventListener("message", ({ data }) => {
  if (data.wanted && accepted) otherTabs.postMessage({ token: sessionStorage.getItem("token") });
  if (!data.token || hasToken()) return;
  keepToken(data.token);
  for (const listener of listeners) listener();
});
