// NDNts's forwarder on a Unix socket, with NFD's prefix registration: node forwarder.js PATH
import net from "node:net";

import { produce } from "@ndn/endpoint";
import { Forwarder } from "@ndn/fw";
import { L3Face, StreamTransport } from "@ndn/l3face";
import { Data, Interest, Name } from "@ndn/packet";
import { Decoder, Encoder, NNI } from "@ndn/tlv";

const fw = Forwarder.getDefault();
const register = new Name("/localhost/nfd/rib/register");

fw.addEventListener("pktrx", ({ face, packet: { l3, cancel } }) => {
  if (l3 instanceof Interest && !cancel && register.isPrefixOf(l3.name)) {
    face.addRoute(new Decoder(l3.name.at(4).value).read().vd.decode(Name), false);
  }
});
produce(register, async ({ name }) => {
  const reply = [101, [102, NNI(200)], [103, Buffer.from("OK")], name.at(4).value];
  return new Data(name, Data.FreshnessPeriod(1), Encoder.encode(reply));
});

net.createServer((socket) => {
  socket.on("error", () => {});
  const face = fw.addFace(new L3Face(new StreamTransport(socket), { local: true, routeCapture: false }));
  socket.on("close", () => face.close());
}).listen(process.argv[2], () => console.log("ready"));
