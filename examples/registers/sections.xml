<sections>
  <!-- Read one register, tidy it, and keep it in a waypoint of its own. -->
  <section name="capture">
    <parameter name="register" />
    <parameter name="file" />
    <parameter name="tag" />

    <read name="{{ $register }}">
      <file folder="incoming" file="{{ $file }}"><text template="csv" /></file>
    </read>
    <modify name="tidy">
      <update value="{{ $[attr.value].sanitise }}" />
    </modify>
    <pin>
      <metadata name="id" value="{{ $tag.toUpper }}" />
      <metadata name="context" value="{{ $site }}" />
    </pin>
    <log>
      <rule level="Warn" where="{{ $[this.id].isUnset }}" message="{{ $file }}: record {{ $[this.index] }} has no tag" />
    </log>
    <where condition="{{ $[this.id].isSet }}" />
    <write name="store">
      <waypoint folder="waypoints\captured\{{ $register }}" mode="full" />
    </write>
  </section>
</sections>
