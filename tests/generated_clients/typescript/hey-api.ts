// Uses the client that @hey-api/openapi-ts generated. Arguments: the service's URL, a clip, a directory.
import { readFileSync, writeFileSync } from "node:fs";
import { exportJob, listFrames, getJob, getPicture, listJobs, submitJob, addVideo } from "./generated";
import type { Row } from "./generated";
import { client } from "./generated/client.gen";

async function main(baseUrl: string, clip: string, outputDirectory: string) {
  client.setConfig({ baseUrl });
  const throwOnError = true;
  const file = new File([readFileSync(clip)], "clip.mp4");
  const { data: video } = await addVideo({ body: { video: file }, throwOnError });
  const keyframes = [{ box: { x: 40, y: 60, width: 48, height: 40 } }, { time: 0.5, box: null }];
  const body = { video_id: video.id, targets: [{ class: "car", keyframes }], metadata: { order: 17 } };
  const path = { job_id: (await submitJob({ body, throwOnError })).data.id };
  const { data: job } = await getJob({ path, headers: { prefer: "wait=100" }, throwOnError });

  const pages: Row[][] = [];
  let cursor: string | null | undefined;
  while (cursor !== null) {
    const { data: page } = await listFrames({ path, query: { limit: 8, cursor }, throwOnError });
    pages.push(page.frames);
    cursor = page.next_cursor;
  }

  const save = async (name: string, blob: Blob) => writeFileSync(`${outputDirectory}/${name}`, await blob.bytes());
  for (const format of ["csv", "json"] as const) {
    const { data } = await exportJob({ path, query: { format }, parseAs: "blob", throwOnError });
    await save(`export.${format}`, data as Blob);
  }
  await save("frame.jpg", (await getPicture({ path: { video_id: video.id, frame: 3 }, throwOnError })).data);

  const listed = (await listJobs({ query: { video_id: video.id }, throwOnError })).data.jobs.map(({ id }) => id);
  const errorCode = (await getJob({ path: { job_id: "none" } })).error?.code;
  console.log(JSON.stringify({ job, pages, listed, error_code: errorCode }));
}

main(process.argv[2], process.argv[3], process.argv[4]);
