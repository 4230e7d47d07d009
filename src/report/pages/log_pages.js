// The pages of diagnose and explain for other programs' logs.

function logDiagnosisPage(result) {
  const runs = dataTable([
    { title: "hosts", of: (row) => row.hosts.join(", "), text: true }, { title: "test", of: (row) => row.test, text: true },
    { title: "ranks", of: (row) => row.ranks, show: whole }, { title: "state", of: (row) => row.state, text: true },
    { title: "bus bandwidth", of: (row) => row.busbw_gbs, show: rate }, { title: "peers", of: (row) => row.reference_gbs, show: rate },
    { title: "expected", of: (row) => row.expected_gbs, show: rate, sparse: true },
    { title: "error", of: (row) => row.error, text: true, show: (error) => error ?? "", sparse: true }], result.runs);
  return { title: `The health of ${counted(result.hosts, "host")}`, notes: [`nccl-tests logs in ${result.file}`, result.cluster && `Expected of: ${result.cluster}`], content: [
    figures(...healthFigures(result), figure("Runs", whole(result.run_count), "")),
    pair(bandwidthMap(result.matrix, `The worst run of each two against its peers, at the rates of ${result.matrix.test}. A failed run has 0.`), findingsCard(result)),
    card("Runs", "Those that failed first, and then the slowest against their peers.", runs)] };
}

function logExplanationPage(result) {
  const points = result.steps.map(([step, time]) => [step, time, result.predicted_step_time_s]);
  return { title: "What the logs show", notes: [result.file], content: [
    card("Findings", "", result.sentences.map((sentence) => html("p", {}, sentence))),
    points.length > 1 && card("Step time", `After the warm-up.${result.predicted_step_time_s ? " Dashed: the prediction." : ""}${result.lines_per_point > 1 ? ` A point is the slowest of ${result.lines_per_point} lines.` : ""}`,
      curves([{ name: "measured", points }], { title: "step", spell: whole }, { title: "time", spell: seconds, fromZero: true }))] };
}
