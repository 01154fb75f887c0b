// What every page does: draw its charts, follow the server, and carry out its small forms.
import { handleActions } from "./actions.js";
import { drawCharts } from "./charts.js";
import { follow } from "./live.js";

const main = document.querySelector("main");
handleActions();
drawCharts();
if ("live" in main.dataset) follow(main, drawCharts);
