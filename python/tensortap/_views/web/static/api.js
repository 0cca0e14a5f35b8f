// Asks the server.

const token = new URLSearchParams(location.search).get("token");

async function request(what, parameters) {
  const given = Object.entries({ ...parameters, token }).filter(([, value]) => (value ?? "") !== "");
  const response = await fetch(`api/${what}?${new URLSearchParams(given)}`).catch(() => {
    throw new Error("The server does not answer. Is `tensortap serve` still running?");
  });
  if (response.ok) return response;
  const explained = await response.json().catch(() => ({}));
  throw new Error(explained.error ?? `The server answered with status ${response.status}.`);
}

export const get = async (what, parameters = {}) => (await request(what, parameters)).json();

/** `low`, `high` and `marks` go by name and then by bucket. */
export async function getOverview(parameters) {
  const bytes = await (await request("overview", parameters)).arrayBuffer();
  const start = 4 + new DataView(bytes).getUint32(0, true);
  const header = JSON.parse(new TextDecoder().decode(bytes.slice(4, start)));
  const cells = header.names.length * header.steps.length;
  return {
    ...header,
    low: new Float32Array(bytes, start, cells),
    high: new Float32Array(bytes, start + 4 * cells, cells),
    marks: new Uint8Array(bytes, start + 8 * cells, cells),
  };
}
