// The reader's choices. They are kept in the address, so a reload or a bookmark restores them.

const choices = new URLSearchParams(location.hash.slice(1));

function keepChoice(name, value) {
  if (value === null) choices.delete(name);
  else choices.set(name, value);
  try {
    history.replaceState(null, "", `#${choices}`);
  } catch {
    // A sandboxed frame may not change its address. The choice then lasts until a reload.
  }
}

/**
 * Open one tab's elements and choices.
 *
 * `watch(draw)` calls `draw` now, and again whenever a choice that it read has changed. So each
 * card is written as a function of the choices, and no control needs to know what it affects.
 */
function openView(section) {
  const watchers = [];
  let drawing = null;

  function run(watcher) {
    drawing = watcher;
    watcher.reads.clear();
    watcher.draw();
    drawing = null;
  }
  return {
    part: (name) => section.querySelector(`[data-part="${name}"]`),
    watch(draw) {
      watchers.push({ draw, reads: new Set() });
      run(watchers.at(-1));
    },
    /** Return a choice, which is a whole number from 0 to `most`, or else the fallback. */
    get(name, most, fallback = 0) {
      drawing?.reads.add(name);
      const value = parseInt(choices.get(`${section.id}.${name}`));
      return value >= 0 && value <= most ? value : fallback;
    },
    /** Make choices, given by name. Null takes one back. */
    set(changes) {
      for (const [name, value] of Object.entries(changes))
        keepChoice(`${section.id}.${name}`, value);
      const isStale = ({ reads }) => Object.keys(changes).some((name) => reads.has(name));
      watchers.filter(isStale).forEach(run);
    },
  };
}
