// Google's Node.js SDK, driven by the calls that ../driver.py describes.
const path = require("node:path");
const readline = require("node:readline");
const { Storage } = require("@google-cloud/storage");

const bucket = new Storage().bucket("data");

const calls = {
  async download(prefix, directory) {
    const [files] = await bucket.getFiles({ prefix });
    const save = (file) => file.download({ destination: path.join(directory, file.name.slice(prefix.length)) });
    await Promise.all(files.map(save));
  },
  read: (name, start, end, file) =>
    bucket.file(name).download({ start: Number(start), end: Number(end) - 1, destination: file }),
  upload: (file, name) => bucket.upload(file, { destination: name }),
  copy: (source, name) => bucket.file(source).copy(bucket.file(name)),
  delete: (name) => bucket.file(name).delete(),
};

async function main() {
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const [call, ...parameters] = JSON.parse(line);
    const reply = await calls[call](...parameters).then(
      () => ({}),
      (error) => ({ error: `${error.code} ${error.stack}` }),
    );
    console.log(JSON.stringify(reply));
  }
}

main();
