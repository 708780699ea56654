// Uses the types that openapi-typescript generated. Arguments: the service's URL, a clip, a directory.
// It compiles only if every field that these requests leave out is optional in those types.
import { readFileSync, writeFileSync } from "node:fs";
import createClient from "openapi-fetch";
import type { components, paths, webhooks } from "./schema";

type Row = components["schemas"]["Row"];
type Job = components["schemas"]["Job"];
type WebhookEvent = webhooks["jobEnded"]["post"]["requestBody"]["content"]["application/json"];

export const getJob = (event: WebhookEvent): Job => event.data;

function unwrapData<Data>({ data, error }: { data?: Data; error?: unknown }): Data {
  if (data === undefined) throw new Error(JSON.stringify(error));
  return data;
}

async function main(baseUrl: string, clip: string, outputDirectory: string) {
  const client = createClient<paths>({ baseUrl });
  const form = new FormData();
  form.set("video", new File([readFileSync(clip)], "clip.mp4"));
  // openapi-typescript types a file as a string, so the form goes in by a serializer.
  const video = unwrapData(await client.POST("/v1/videos", { body: {}, bodySerializer: () => form }));
  const keyframes = [{ box: { x: 40, y: 60, width: 48, height: 40 } }, { time: 0.5, box: null }];
  const body = { video_id: video.id, targets: [{ class: "car", keyframes }], metadata: { order: 17 } };
  const path = { job_id: unwrapData(await client.POST("/v1/jobs", { body })).id };
  const job = unwrapData(await client.GET("/v1/jobs/{job_id}", { params: { path, header: { prefer: "wait=100" } } }));

  const pages: Row[][] = [];
  let cursor: string | null | undefined;
  while (cursor !== null) {
    const query: { limit: number; cursor?: string } = { limit: 8, cursor };
    const page = unwrapData(await client.GET("/v1/jobs/{job_id}/frames", { params: { path, query } }));
    pages.push(page.frames);
    cursor = page.next_cursor;
  }

  const parseAs = "arrayBuffer";
  const save = (name: string, bytes: ArrayBuffer) => writeFileSync(`${outputDirectory}/${name}`, Buffer.from(bytes));
  for (const format of ["csv", "json"] as const) {
    const params = { path, query: { format } };
    save(`export.${format}`, unwrapData(await client.GET("/v1/jobs/{job_id}/export", { params, parseAs })));
  }
  const params = { path: { video_id: video.id, frame: 3 } };
  save("frame.jpg", unwrapData(await client.GET("/v1/videos/{video_id}/frames/{frame}", { params, parseAs })));

  const { jobs } = unwrapData(await client.GET("/v1/jobs", { params: { query: { video_id: video.id } } }));
  const errorCode = (await client.GET("/v1/jobs/{job_id}", { params: { path: { job_id: "none" } } })).error?.code;
  console.log(JSON.stringify({ job, pages, listed: jobs.map(({ id }) => id), error_code: errorCode }));
}

main(process.argv[2], process.argv[3], process.argv[4]);
