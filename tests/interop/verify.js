// Reads a JSON array of documents on stdin, and prints whether Digital Bazaar's libraries verify each.
import {readFileSync} from 'node:fs';
import {DataIntegrityProof} from '@digitalbazaar/data-integrity';
import integrity from '@digitalbazaar/data-integrity-context';
import {cryptosuite} from '@digitalbazaar/eddsa-rdfc-2022-cryptosuite';
import multikey from '@digitalbazaar/multikey-context';
import jsigs from 'jsonld-signatures';

const contexts = new Map([...integrity.contexts, ...multikey.contexts]);

function resolve(url) {
  if(contexts.has(url)) {
    return contexts.get(url);
  }
  const [, did, key, fragment] = url.match(/^(did:key:(\w+))(#\2)?$/) ?? [];
  if(!did) {
    throw new Error(`${url} is not available offline`);
  }
  const id = `${did}#${key}`;
  return fragment ?
    {'@context': multikey.CONTEXT_URL, id, type: 'Multikey', controller: did, publicKeyMultibase: key} :
    {'@context': 'https://www.w3.org/ns/did/v1', id: did, assertionMethod: [id]};
}

const verdicts = [];
for(const document of JSON.parse(readFileSync(0, 'utf8'))) {
  const {verified} = await jsigs.verify(document, {
    suite: new DataIntegrityProof({cryptosuite}),
    purpose: new jsigs.purposes.AssertionProofPurpose(),
    documentLoader: async url => ({contextUrl: null, documentUrl: url, document: resolve(url)})
  });
  verdicts.push(verified);
}
console.log(JSON.stringify(verdicts));
