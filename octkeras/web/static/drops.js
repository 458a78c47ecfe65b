// From what is dropped or chosen to its files, and from those to parts that are sent one after the other.

const PICTURE = /\.(jpe?g|png|bmp|webp|tiff?)$/i;
const WHOLE_VOLUME = /\.(e2e|vol|fda|fds)$/i;
const SMALLEST_PART = 8; // files
const LARGEST_PART = 100e6; // bytes, unless files that belong together have more

const folderOf = (name) => name.slice(0, name.lastIndexOf("/") + 1);
const stemOf = (name) => name.replace(/.*[\\/]/, "").replace(/\.\w+$/, "").toLowerCase();
export const sizeOf = (files) => files.reduce((sum, { file }) => sum + file.size, 0);

/** Promises `{ name, file }` for each file of a drop, with the name from the dropped folder down. */
export async function filesDropped({ items }) {
  const found = [...items].filter((item) => item.kind === "file").map((item) => {
    const entry = item.webkitGetAsEntry();
    return entry ? filesIn(entry) : [{ name: item.getAsFile().name, file: item.getAsFile() }];
  });
  return (await Promise.all(found)).flat();
}

export const filesChosen = ({ files }) => [...files].map((file) => ({ name: file.webkitRelativePath || file.name, file }));

async function filesIn(entry) {
  if (entry.isFile) return [{ name: entry.fullPath.slice(1), file: await new Promise((...ends) => entry.file(...ends)) }];
  const reader = entry.createReader();
  const found = [];
  for (;;) {
    const some = await new Promise((...ends) => reader.readEntries(...ends)); // a hundred at a time
    if (!some.length) return found;
    for (const inner of some) found.push(...(await filesIn(inner)));
  }
}

/** Lists of files. The first are small, so that rows come soon; later ones grow, as each reply holds the whole list. */
export async function partsOf(files) {
  const heatMaps = files.filter(({ name }) => name.endsWith("/.octkeras-heatmaps")).map(({ name }) => folderOf(name));
  const scans = files.filter(({ name }) => !heatMaps.some((folder) => name.startsWith(folder)));
  const sorted = scans.toSorted((one, other) => one.name.localeCompare(other.name, "en", { numeric: true }));
  const folders = Map.groupBy(sorted, ({ name }) => folderOf(name));
  const bundles = (await Promise.all([...folders.values()].map(bundlesIn))).flat();
  const parts = [[]];
  let before = 0;
  for (const bundle of bundles) {
    const last = parts.at(-1);
    const isFull = last.length >= Math.max(SMALLEST_PART, before / 4) || sizeOf(last) + sizeOf(bundle) > LARGEST_PART;
    if (isFull && last.length) {
      before += last.length;
      parts.push([]);
    }
    parts.at(-1).push(...bundle);
  }
  return parts;
}

/** The files of one folder that must be read together: an export, a run of numbered slices, or all its DICOM. */
async function bundlesIn(files) {
  const exports = files.filter(({ name }) => /\.xml$/i.test(name));
  if (exports.length === 1) return [files];
  if (exports.length) return byExport(files, exports);
  const kindOf = ({ name }) => (WHOLE_VOLUME.test(name) ? name : PICTURE.test(name) ? name.replace(/\d+(?=\D*$)/, "#") : "");
  const hasArrays = files.some(({ name }) => /\.(npy|npz|mat)$/i.test(name)); // which may be copies of the pictures
  return hasArrays ? [files] : [...Map.groupBy(files, kindOf).values()];
}

/** A device may write all its exports into one folder. It is split only if each picture is listed by just one of them. */
async function byExport(files, exports) {
  const owners = new Map();
  for (const { name, file } of exports) {
    const text = await file.text().catch(() => "");
    for (const [, address] of text.matchAll(/<ExamURL>([^<]*)</g)) {
      const stem = stemOf(address.trim());
      owners.set(stem, (owners.get(stem) ?? name) === name ? name : "");
    }
  }
  const ownerOf = (each) => (exports.includes(each) ? each.name : (owners.get(stemOf(each.name)) ?? ""));
  const bundles = Map.groupBy(files, ownerOf);
  return bundles.get("")?.some(({ name }) => PICTURE.test(name)) ? [files] : [...bundles.values()];
}
