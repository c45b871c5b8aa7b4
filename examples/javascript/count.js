// Serves a noisy count to dpaudit. Each JSON request line gets one JSON reply line.
const { createCipheriv, createHash } = require("node:crypto");
const { createInterface } = require("node:readline");

// Returns the number of records plus discrete Laplace noise.
function releaseCount(dataset, epsilon, random) {
  const drawGeometric = () => Math.floor(-Math.log(1 - random()) / epsilon);
  return dataset.length + drawGeometric() - drawGeometric();
}

// Math.random takes no seed. Drawing from the request's seed makes an audit repeatable.
function makeSeededRandom(seed) {
  const key = createHash("sha256").update(String(seed)).digest();
  const stream = createCipheriv("aes-256-ctr", key, Buffer.alloc(16));
  let bytes = Buffer.alloc(0);
  let offset = 0;
  return () => {
    if (offset === bytes.length) [bytes, offset] = [stream.update(Buffer.alloc(6 * 1024)), 0];
    offset += 6;
    return bytes.readUIntBE(offset - 6, 6) / 2 ** 48;
  };
}

createInterface({ input: process.stdin }).on("line", (line) => {
  const { id, dataset, count, seed, params } = JSON.parse(line);
  const random = makeSeededRandom(seed);
  const outputs = Array.from({ length: count }, () => releaseCount(dataset, params.epsilon, random));
  console.log(JSON.stringify({ id, outputs }));
});
