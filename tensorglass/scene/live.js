// Lights and plays every picture of a page. It listens on the window, so a picture that a widget
// swaps in needs no setting up. live.py writes the `data-scene` that it reads.
(() => {
  if (window.tensorglassScenes) return;
  const scenes = (window.tensorglassScenes = new WeakMap());
  const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

  function sceneOf(root) {
    if (!scenes.has(root)) {
      const scene = JSON.parse(root.dataset.scene);
      scene.root = root;
      scene.svg = root.querySelector("svg");
      scene.note = root.querySelector(".tg-note");
      scene.all = [...root.querySelectorAll("[data-key]")];
      scene.marks = scene.notes.map(() => []);
      scene.all.forEach((mark) => scene.marks[mark.dataset.key].push(mark));
      // How many steps of Play are done, or null when the picture is at rest.
      scene.done = null;
      scenes.set(root, scene);
    }
    return scenes.get(root);
  }

  function centre(mark) {
    const box = mark.firstChild.getBBox();
    return [box.x + box.width / 2, box.y + box.height / 2];
  }

  function tag(scene, name, keys) {
    const chosen = new Set(keys);
    scene.all.forEach((mark) => mark.classList.toggle(name, chosen.has(+mark.dataset.key)));
  }

  // Downstream and upstream, but never down and then up: that would light a cell's siblings.
  function related(scene, key) {
    return [0, 1].flatMap((from) => {
      const found = new Set([key]);
      for (const known of found)
        for (const link of scene.links) if (link[from] === known) found.add(link[1 - from]);
      return [...found];
    });
  }

  function point(scene, mark) {
    if (!scene.note) return;
    scene.mark = mark;
    scene.svg.classList.toggle("tg-pointing", !!mark);
    let keys = [], words = "";
    if (mark) {
      keys = related(scene, +mark.dataset.key);
      words = keys.map((key) => scene.notes[key]).find(Boolean) ?? "";
    } else if (scene.done) {
      const [note, moves, lit] = scene.steps[scene.done - 1];
      keys = [...moves.flat(), ...lit];
      words = `${scene.done}/${scene.steps.length}: ${note}`;
    }
    tag(scene, "tg-lit", keys);
    scene.note.textContent = words;
    // Far down a tall picture the bar may be out of sight, so the note comes along.
    const depth = mark ? mark.getBoundingClientRect().bottom - scene.root.getBoundingClientRect().top : 0;
    scene.note.classList.toggle("tg-near", depth > 560 && !!words);
    scene.note.style.top = `${depth + 8}px`;
  }

  function seek(scene, done, arriving = 0) {
    scene.svg.querySelectorAll(".tg-ghost").forEach((ghost) => ghost.remove());
    scene.done = done;
    scene.turn = {};
    const waiting = done === null ? [] : scene.steps.slice(done - arriving);
    tag(scene, "tg-hollow", waiting.flatMap(([, moves]) => moves.map((move) => move[1])));
    point(scene, null);
  }

  // A key may be drawn twice, in a grid and in memory. Then each glides to its own kind.
  function glide(scene, [source, target], duration) {
    const starts = scene.marks[source] ?? [];
    return (starts.length ? scene.marks[target] ?? [] : []).map((end, place) => {
      const start = starts[place] ?? starts[0], ghost = start.cloneNode(true);
      const [x, y] = centre(start), [toX, toY] = centre(end);
      ghost.removeAttribute("data-key");
      ghost.setAttribute("class", "tg-ghost tg-lit");
      scene.svg.append(ghost);
      const path = { transform: ["none", `translate(${toX - x}px,${toY - y}px)`] };
      return ghost.animate(path, { duration, easing: "ease-in-out", fill: "forwards" }).finished;
    });
  }

  // Resolves to false if another button was pressed meanwhile.
  async function advance(scene, duration) {
    const done = ((scene.done ?? 0) % scene.steps.length) + 1;
    const isCalm = matchMedia("(prefers-reduced-motion)").matches;
    seek(scene, done, isCalm ? 0 : 1);
    const turn = scene.turn, moves = isCalm ? [] : scene.steps[done - 1][1];
    const pause = new Promise((resolve) => setTimeout(resolve, duration * 1.15));
    await Promise.allSettled([pause, ...moves.flatMap((move) => glide(scene, move, duration))]);
    if (turn !== scene.turn) return false;
    seek(scene, done);
    return true;
  }

  function setPlaying(scene, playing) {
    scene.playing = playing;
    scene.root.querySelector("[data-act=play]").textContent = playing ? "Pause" : "Play";
  }

  async function act(scene, name) {
    const count = scene.steps.length;
    setPlaying(scene, name === "play" && !scene.playing);
    if (name === "reset") seek(scene, null);
    if (name === "back") seek(scene, Math.max((scene.done ?? count) - 1, 0));
    if (name === "step") advance(scene, 600);
    if (name === "play" && !scene.playing) seek(scene, scene.done);
    const duration = Math.min(800, Math.max(120, 12000 / count));
    while (scene.playing && scene.root.isConnected && (await advance(scene, duration))) {
      if (scene.done < count) continue;
      setPlaying(scene, false);
      seek(scene, null);
    }
  }

  // The kernel answers with a new picture, which takes over the focus.
  function press(scene, mark) {
    const name = scene.presses[mark.dataset.key], explorer = scene.root.closest(".tg-explorer");
    const button = name && explorer?.querySelector(`.tg-press-${name}`);
    if (!button) return;
    new MutationObserver((_, observer) => {
      observer.disconnect();
      const next = sceneOf(explorer.querySelector(".tg-picture"));
      next.svg.focus({ preventScroll: true });
      point(next, (next.held = next.all.find((each) => next.presses[each.dataset.key] === name)));
    }).observe(scene.root.parentNode, { childList: true });
    button.click();
  }

  function neighbour(scene, [dx, dy]) {
    const [x, y] = centre(scene.mark);
    let best = scene.mark, least = Infinity;
    for (const mark of scene.all) {
      const [toX, toY] = centre(mark);
      const along = (toX - x) * dx + (toY - y) * dy, aside = (toX - x) * dy + (toY - y) * dx;
      const cost = along + 4 * Math.abs(aside);
      if (along > 0.1 && cost < least) [best, least] = [mark, cost];
    }
    return best;
  }

  // In the capture phase, since Jupyter has its own uses for the arrow keys.
  function on(type, handle) {
    window.addEventListener(type, (event) => {
      const root = event.target.closest?.(".tg-picture[data-scene]");
      if (root?.querySelector("svg")) handle(sceneOf(root), event, event.target.closest("[data-key]"));
    }, true);
  }

  on("pointerover", (scene, _, mark) => mark && point(scene, mark));
  on("pointerout", (scene, _, mark) => mark && point(scene, scene.svg.matches(":focus") ? scene.held : null));
  on("focusin", (scene, { target }) => target === scene.svg && point(scene, (scene.held = scene.mark ?? scene.all[0])));
  on("focusout", (scene) => point(scene, null));
  on("click", (scene, { target }, mark) => {
    if (target.dataset.act) return act(scene, target.dataset.act);
    point(scene, (scene.held = mark));
    if (mark) press(scene, mark);
  });
  on("keydown", (scene, event) => {
    const { key, target } = event, isPress = key === "Enter" || key === " ";
    if (event.shiftKey || event.ctrlKey || event.metaKey || event.altKey) return;
    if (target.dataset.act && isPress) target.click();
    else if (target !== scene.svg) return;
    else if (key in ARROWS) point(scene, (scene.held = scene.mark ? neighbour(scene, ARROWS[key]) : scene.all[0]));
    else if (isPress && scene.mark) press(scene, scene.mark);
    else if (key === "Escape" && scene.mark) point(scene, (scene.held = null));
    else return;
    event.preventDefault();
    event.stopPropagation();
  });
})();
