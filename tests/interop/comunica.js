// Runs queries with Comunica. Usage: node comunica.js ENDPOINT TOKEN SELECT ASK CONSTRUCT
import { QueryEngine } from "@comunica/query-sparql";

const [endpoint, token, select, ask, construct] = process.argv.slice(2);
const engine = new QueryEngine();
const withBearer = (url, init) => {
  const headers = new Headers(init?.headers);
  headers.set("Authorization", `Bearer ${token}`);
  return fetch(url, { ...init, headers });
};

const answers = [];
for (const way of [{ httpAuth: `token:${token}` }, { fetch: withBearer }]) {
  const context = () => ({ sources: [endpoint], ...way });
  const rows = await (await engine.queryBindings(select, context())).toArray();
  const quads = await (await engine.queryQuads(construct, context())).toArray();
  answers.push({
    select: rows.map((row) => row.get("v").value),
    ask: await engine.queryBoolean(ask, context()),
    construct: quads.map((quad) => quad.object.value).sort(),
  });
  await engine.invalidateHttpCache();
}
console.log(JSON.stringify(answers));
