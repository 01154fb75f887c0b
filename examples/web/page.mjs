import { load } from "./edges/edges.mjs";

const [picture, result] = document.querySelectorAll("canvas");
const chooser = document.querySelector("input");
const status = document.querySelector("[role=status]");
const pen = picture.getContext("2d", { willReadFrequently: true });

const model = await load();

function findEdges() {
  const { width, height } = picture;
  const data = new Uint8Array(pen.getImageData(0, 0, width, height).data.buffer);
  const start = performance.now();
  const { edges } = model.run({ picture: { data, shape: [1, height, width, 4] } });
  const ms = performance.now() - start;

  const image = new ImageData(width, height);
  edges.data.forEach((value, at) => (image.data[4 * at + 3] = value));
  Object.assign(result, { width, height }).getContext("2d").putImageData(image, 0, 0);
  status.textContent = `${width}×${height} pixels in ${ms.toFixed(1)} ms; threads: ${model.threads}`;
}

chooser.onchange = async () => {
  try {
    const bitmap = await createImageBitmap(chooser.files[0]);
    Object.assign(picture, { width: bitmap.width, height: bitmap.height });
    pen.drawImage(bitmap, 0, 0);
    findEdges();
  } catch (error) {
    status.textContent = error.message;
  }
};
chooser.disabled = false;

for (let n = 0; n < 7; n++) {
  pen.fillStyle = `hsl(${50 * n} 70% ${n % 2 ? 30 : 70}%)`;
  pen.beginPath();
  pen.arc(320 + 25 * n, 200, 400 - 55 * n, 0, 2 * Math.PI);
  pen.fill();
}
findEdges();
