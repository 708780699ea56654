// Uploads a file with tus-js-client, and prints the upload's URL. Arguments: the endpoint, the file's path.
import { createReadStream } from "node:fs";
import { Upload } from "tus-js-client";

const [endpoint, path] = process.argv.slice(2);
const upload = new Upload(createReadStream(path), {
  endpoint,
  metadata: { filename: "café.mp4" },
  retryDelays: Array(100).fill(50),
  onSuccess: () => console.log(upload.url),
  onError: (error) => {
    throw error;
  },
});
upload.start();
