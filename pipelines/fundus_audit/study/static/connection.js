// Talks to the study's server. Every failure becomes a sentence that a reader can act on.

export class Problem extends Error {
  /** `status` is set where the study's own server refused. Otherwise trying again may work. */
  constructor(message, status = null) {
    super(message);
    this.status = status;
  }
}

async function fetched(path, seconds, read, options = {}) {
  try {
    const response = await fetch(path, { ...options, signal: AbortSignal.timeout(1000 * seconds) });
    // Without this header the reply is a proxy's page, which is no use to a reader.
    if (!response.headers.has("X-Reader-Study")) throw new Problem(`The study's server is not answering (error ${response.status}).`);
    if (!response.ok) throw new Problem(await response.text(), response.status);
    return await read(response);
  } catch (error) {
    if (error instanceof Problem) throw error;
    throw new Problem(error.name === "TimeoutError" ? "The server took too long to answer." : "The server cannot be reached.");
  }
}

/** A GET, or with `content` a POST. With `keepalive` it outlives the page. */
export function request(path, content, keepalive = false) {
  const options = content ? { method: "POST", body: JSON.stringify(content), keepalive } : {};
  return fetched(path, 10, (response) => response.json(), options);
}

export function picture(path) {
  return fetched(path, 45, async (response) => createImageBitmap(await response.blob()));
}
